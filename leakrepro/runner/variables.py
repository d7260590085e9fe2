"""The environment variables that leakrepro sets for a workload, and those that it saves in a record."""

import os
from collections.abc import Mapping

from leakrepro.files import printable
from leakrepro.record.model import Settings
from leakrepro.record.secrets import LEFT_OUT, is_distinct, is_listed_variable, is_secret

THREAD_VARIABLES = (
    "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS",
    "PJRT_NPROC",
)  # fmt: skip
DEVICE_VARIABLES = {
    "cpu": {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu", "JAX_PLATFORM_NAME": "cpu"},
    "gpu": {"JAX_PLATFORMS": "", "XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"},
}


def controlled_variables(settings: Settings) -> dict[str, str]:
    """Return the variables that make a scenario repeatable, with the user's --env on top."""
    return {
        "PYTHONHASHSEED": str(settings.seed),
        "PYTHONUNBUFFERED": "1",  # The last output of a killed process then reaches the log.
        **dict.fromkeys(THREAD_VARIABLES, str(settings.threads)),
        **DEVICE_VARIABLES[settings.device],
        **settings.env,
    }


def recorded_variables(controlled: Mapping[str, str]) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if is_listed_variable(name)}
    return redact(dict(sorted({**inherited, **controlled}.items())))


def redact(variables: Mapping[str, str]) -> dict[str, str]:
    return {
        name: LEFT_OUT if is_secret(name, value, setting=True) else printable(value)
        for name, value in variables.items()
    }


def secret_values(given: Mapping[str, str]) -> set[str]:
    """Return the values of the secret variables, both this process's and those `given` to the run."""
    variables = [*os.environ.items(), *given.items()]
    return {value for name, value in variables if is_secret(name, value, setting=True) and is_distinct(value)}


def without_secret_values(text: str, values: set[str]) -> str:
    """A record does not keep the values of secret variables, so `report` could not find them in a log later."""
    for value in sorted(values, key=len, reverse=True):
        text = text.replace(value, LEFT_OUT)
    return text

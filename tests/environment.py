"""The environment variables that tests run with, so that the developer's shell cannot change a result.

This is not in tests.support, because importing that package loads NumPy, which reads variables.
"""

import fnmatch
import os

# These say where programs, libraries and free space are on this machine.
INHERITED = ["PATH", "HOME", "TMPDIR", "PYENV_ROOT", "LD_LIBRARY_PATH"]

# A test with one of these marks also inherits the variables that match its patterns.
INHERITED_BY_MARK = {
    "gpu": ["CUDA_*", "NVIDIA_*"],
    "network": [
        "PIP_*", "UV_*", "*_PROXY", "*_proxy", "NETRC", "SSL_CERT_*", "*_CA_BUNDLE", "XDG_CACHE_HOME", "XDG_CONFIG_*",
    ],
}  # fmt: skip

FIXED = {
    "LANG": "C.UTF-8",
    "TZ": "UTC",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    # The idle threads of OpenMP and OpenBLAS must sleep. By default they spin, and take cores from other tests.
    "OMP_WAIT_POLICY": "PASSIVE",
    "OPENBLAS_THREAD_TIMEOUT": "4",
}


def clean_environment():
    """Remove every variable that is not listed above. Return, for each mark, those that it gets back."""
    by_mark = {mark: _matching(patterns) for mark, patterns in INHERITED_BY_MARK.items()}
    inherited = _matching(INHERITED)
    os.environ.clear()
    os.environ.update(inherited | FIXED)
    return by_mark


def _matching(patterns):
    return {name: os.environ[name] for pattern in patterns for name in fnmatch.filter(os.environ, pattern)}

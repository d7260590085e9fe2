"""The versions of a run, as requirements that an installer can satisfy."""

import re
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from leakrepro.record.model import Record
from leakrepro.report.source import Source, read_source

_NEVER_PINNED = {"leakrepro", "pip", "wheel", "pkg-resources"}
# These modules' distributions differ from the imported name by more than a build's suffix.
_DISTRIBUTIONS = {
    "absl": ["absl-py"],
    "attr": ["attrs"],
    "bs4": ["beautifulsoup4"],
    "cv2": ["opencv-python", "opencv-python-headless", "opencv-contrib-python"],
    "dateutil": ["python-dateutil"],
    "dotenv": ["python-dotenv"],
    "haiku": ["dm-haiku"],
    "hydra": ["hydra-core"],
    "orbax": ["orbax-checkpoint"],
    "pil": ["pillow"],
    "pynvml": ["nvidia-ml-py"],
    "skimage": ["scikit-image"],
    "sklearn": ["scikit-learn"],
    "tensorflow": ["tf-nightly", "tf-nightly-cpu", "tensorflow-aarch64", "tensorflow-rocm"],
    "yaml": ["pyyaml"],
}
_BUILD_SUFFIXES = ("", "-cpu", "-gpu", "-nightly")


class Pins(NamedTuple):
    required: list[str]
    # Everything else that was installed. A constraint applies only if its package gets installed.
    constraints: list[str]
    unpinned: list[str]  # imports that no package is known to provide
    builds: list[str]  # versions that had to be pinned without their local part, or that an index may lack


def pin(record: Record, source: Source | None) -> Pins:
    # An index has nothing under the name of the user's own package, or has a stranger's.
    private = {*record.local_packages, *(own.name for own in record.own_packages)}
    public = {name: text for name, text in record.packages.items() if name not in private}
    versions = {name: version for name, text in public.items() if (version := _installable(name, text))}
    declared = list(filter(None, map(_parse, record.workload.dependencies)))
    imports = [name for name in source.imports if name != "leakrepro"] if source else []
    wanted = [
        *imports,
        *(source.optional_imports if source else []),
        *record.versions,
        *record.imported,
    ]
    # What leakrepro installed was all needed, and old releases break with newer dependencies.
    wanted += record.built_environment.packages if record.built_environment else []
    wanted += [name for name in versions if name.startswith("jax-cuda")]

    required: dict[str, str] = {}
    for name in filter(None, (_distribution(name, versions) for name in wanted)):
        extra = "[with-cuda]" if re.fullmatch(r"jax-cuda\d+-plugin", name) else ""
        required[name] = f"{name}{extra}=={versions[name].public}"
    for requirement in declared:
        if (installed := _distribution(requirement.name, versions)) and not requirement.url:
            extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
            required[installed] = f"{installed}{extras}=={versions[installed].public}"
        elif requirement.url or not record.packages:
            required[canonicalize_name(requirement.name)] = str(requirement)
    return Pins(
        required=[required[name] for name in sorted(required)],
        constraints=[f"{name}=={version.public}" for name, version in versions.items() if name not in required],
        unpinned=[name for name in imports if not _distribution(name, required)],
        builds=[
            f"{name} {version}"
            for name, version in versions.items()
            if name in required and (version.local or version.is_devrelease)
        ],
    )


def requirements_of(record: Record) -> list[str]:
    """Return the pinned requirements for the script of a watched command."""
    return pin(record, read_source(record.workload.source, drop_main=False)).required


def _parse(text: str) -> Requirement | None:
    try:
        return Requirement(text) if text.isprintable() else None
    except InvalidRequirement:
        return None


def _installable(name: str, version: str) -> Version | None:
    if name in _NEVER_PINNED or not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", name):
        return None
    try:
        return Version(version)
    except InvalidVersion:
        return None


def _distribution(imported: str, installed: dict[str, Version] | dict[str, str]) -> str | None:
    name = canonicalize_name(imported)
    candidates = [*(name + suffix for suffix in _BUILD_SUFFIXES), *_DISTRIBUTIONS.get(name, [])]
    return next((candidate for candidate in candidates if candidate in installed), None)

"""The versions of a run, as requirements that an installer can satisfy."""

import importlib.metadata
import json
import os
import re
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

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
    versions = {name: version for name, text in record.packages.items() if (version := _installable(name, text))}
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
    if name in _NEVER_PINNED or not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", name) or _is_own_project(name, version):
        return None
    try:
        return Version(version)
    except InvalidVersion:
        return None


def _is_own_project(name: str, version: str) -> bool:
    """Return whether the package was installed here from a folder.

    It is not pinned, since an index has nothing of that name, or has a stranger's package.
    """
    try:
        installed = importlib.metadata.distribution(name)
        origin = json.loads(installed.read_text("direct_url.json") or "{}")
    except (importlib.metadata.PackageNotFoundError, ValueError):
        return False
    # Conda's packages name a folder too, but one on the machine that built them.
    folder = unquote(urlsplit(origin.get("url", "")).path)
    return "dir_info" in origin and os.path.isdir(folder) and installed.version == version


def _distribution(imported: str, installed: dict[str, Version] | dict[str, str]) -> str | None:
    name = canonicalize_name(imported)
    candidates = [*(name + suffix for suffix in _BUILD_SUFFIXES), *_DISTRIBUTIONS.get(name, [])]
    return next((candidate for candidate in candidates if candidate in installed), None)

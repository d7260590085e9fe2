"""Read and combine requirements."""

import os
import re
from collections.abc import Iterable

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name, canonicalize_version

from leakrepro.errors import BadInputError
from leakrepro.runner.envs.uv import without_urls

_FILE_ENDINGS = (".txt", ".whl", ".tar.gz", ".toml", ".lock")


def parse_requirement(text: str) -> Requirement:
    try:
        requirement = Requirement(text)
    except InvalidRequirement as error:
        advice = f"'NAME @ file://{os.path.abspath(text)}'" if os.path.exists(text) else "'numpy==2.4.0', in quotes"
        raise BadInputError(f"{without_urls(text)!r} is not a requirement. Write one like {advice}.") from error
    if requirement.name.endswith(_FILE_ENDINGS):
        raise BadInputError(f"{text!r} is a file, not a requirement. Give each package its own --with.")
    return requirement


def combine(*groups: Iterable[str]) -> list[str]:
    """A later group's requirement for a package replaces an earlier group's, but keeps its extras."""
    chosen: dict[str, list[Requirement]] = {}
    for group in groups:
        latest: dict[str, list[Requirement]] = {}
        for requirement in map(parse_requirement, group):
            # tensorflow-cpu and tensorflow install the same files, so only one can stay.
            package = re.sub(r"-[cg]pu$", "", canonicalize_name(requirement.name))
            requirement.extras = requirement.extras.union(*(earlier.extras for earlier in chosen.get(package, [])))
            latest.setdefault(package, []).append(requirement)
        chosen |= latest
    return [str(requirement) for group in chosen.values() for requirement in group]


def is_pinned(requirement: Requirement) -> bool:
    return any(clause.operator in ("==", "===") and "*" not in clause.version for clause in requirement.specifier)


def same_release(seen: str | None, wanted: str) -> bool:
    """Compare two versions, ignoring their spelling and their build: 2.1+cpu is the same as 2.1.0."""
    return canonicalize_version((seen or "").partition("+")[0]) == canonicalize_version(wanted.partition("+")[0])


def without_credentials(requirement: str) -> str:
    """Remove the user, password and query from the address in a requirement, if it has one."""
    return re.sub(r"://(?:[^/\s]*@)?([^?\s]*)\S*", r"://\1", requirement)

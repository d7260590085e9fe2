"""Find the package under test, which is the user's code even where it is installed."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from leakrepro.probe.program.distributions import Installed

# In each of these files, the project's name follows that text.
_NAMES = {
    "pyproject.toml": r"^\[(?:project|tool\.poetry)\]\s*\n(?:(?!\[).*\n)*?name\s*=",
    "setup.cfg": r"^\[metadata\]\s*\n(?:(?!\[).*\n)*?name\s*=",
    "setup.py": r"\bsetup\((?s:.*?)\bname\s*=(?=\s*[\"'])",
}


def projects_at(root: Path) -> Iterator[str]:
    """The names of the project that has the tests, and of the packages in its folder."""
    for file, before in _NAMES.items():
        with contextlib.suppress(OSError):
            text = (root / file).read_text(errors="replace")
            if found := re.search(before + r"\s*[\"']?([\w.-]+)", text, re.MULTILINE):
                yield found[1]
    for pattern in ("*/__init__.py", "src/*/__init__.py"):
        with contextlib.suppress(OSError):
            yield from (path.parent.name for path in root.glob(pattern))


def installed_with_tests(test_files: Iterable[str], installed: Installed) -> set[str]:
    """The installed packages whose own tests are among these files, as with `pytest --pyargs`."""
    places = filter(None, map(installed.place_of, test_files))
    return {place.inside.partition("/")[0].removesuffix(".py") for place in places}

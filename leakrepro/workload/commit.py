"""Any workload, run on one commit of the current repository."""

import contextlib
import json
import logging
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec.structs import replace

from leakrepro.errors import LeakreproError
from leakrepro.files import printable
from leakrepro.record.commit import CommitRun, short_hash
from leakrepro.record.model import Record
from leakrepro.workload import redirect
from leakrepro.workload.base import Attempt, Launcher, Measured, Workload
from leakrepro.workload.checkout import Checkout, check_out
from leakrepro.workload.git import LOCATION_VARIABLES, Repository
from leakrepro.workload.options import Options

log = logging.getLogger(__name__)

_PROJECT_FILES = ("pyproject.toml", "setup.cfg", "setup.py")
_PROJECT_NAME = re.compile(r"""(?:^|setup\()\s*name\s*=\s*["']?([\w.-]+)""", re.MULTILINE)
_NAMED_PATHS = 3


class AtCommit(Workload):
    def __init__(self, workload: Workload, repository: Repository, commit: str) -> None:
        self.workload, self.repository, self.commit = workload, repository, commit
        self.name, self.label = workload.name, f"{workload.label} at {short_hash(commit)}"
        self.steps, self.memory_limit, self.repeatable = workload.steps, workload.memory_limit, workload.repeatable

    def fingerprint(self) -> object:
        return self.workload.fingerprint(), self.commit

    def input_files(self) -> list[Path]:
        """Return only the untracked input files, since tracked ones come from the commit."""
        root = self.repository.root
        tracked = {root / name for name in self.repository.paths("ls-tree", "-r", "--name-only", "HEAD")}
        return [path for path in self.workload.input_files() if path.resolve() not in tracked]

    @contextlib.contextmanager
    def prepare(self, options: Options) -> Iterator[Launcher]:
        with check_out(self.repository, self.commit) as checkout:
            cwd = Path(checkout.relocate(os.getcwd()))
            cwd.mkdir(parents=True, exist_ok=True)
            if checkout.linked and not options.sandboxed:
                log.info(
                    "Linked, because too large to copy: %s. Writes there reach your files.", _linked_names(checkout)
                )
            boot = _install_redirect(checkout)
            try:
                with self.workload.relocated(checkout.relocate).prepare(options) as launcher:

                    def measure(attempt: Attempt) -> Measured:
                        env = {name: checkout.relocate(value) for name, value in attempt.settings.env.items()}
                        path = env.get("PYTHONPATH", os.environ.get("PYTHONPATH"))
                        env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(boot), path]))
                        attempt = attempt._replace(settings=replace(attempt.settings, env=env))
                        with _inside(checkout, cwd):
                            return launcher.measure(attempt.sharing(checkout.scratch))

                    def annotate(record: Record) -> Record:
                        return self._annotate(launcher.annotate(record), checkout, boot, options)

                    yield launcher._replace(measure=measure, annotate=annotate)
            except LeakreproError as error:
                message = str(error).replace(str(checkout.folder), str(checkout.root))
                error.args = (f"At commit {short_hash(self.commit)}: {message}",)
                raise

    def _annotate(self, record: Record, checkout: Checkout, boot: Path, options: Options) -> Record:
        """Add the commit to the record, and put the user's own paths in it, since the copy is about to be removed."""
        record.commit = CommitRun(short_hash=short_hash(self.commit))
        for variables in (record.settings.env, record.environment):
            path = variables.pop("PYTHONPATH", "")
            if "PYTHONPATH" in options.env:
                variables["PYTHONPATH"] = path.removeprefix(f"{boot}{os.pathsep}")
        if not (boot / redirect.STARTED_FILE).exists():
            record.commit.warnings.append(
                "Imports could not be pointed at the commit, so an editable install would run your work tree's code. "
                "Start Python without -I, -E or -S, and set PYTHONPATH with --env and not inside the command."
            )
        if (boot / redirect.ESCAPED_FILE).exists():
            record.commit.warnings.append(
                "The command went back to your work tree, so the script that ran may not be the commit's. "
                "Replace the project's absolute path in your own scripts with a relative one."
            )
        copy, root = (msgspec.json.encode(printable(str(path)))[1:-1] for path in (checkout.folder, checkout.root))
        return msgspec.json.decode(msgspec.json.encode(record).replace(copy, root), type=Record)


def _linked_names(checkout: Checkout) -> str:
    names = [printable(str(path.relative_to(checkout.root))) for path in checkout.linked]
    more = f" and {len(names) - _NAMED_PATHS:,} more" if names[_NAMED_PATHS:] else ""
    return ", ".join(names[:_NAMED_PATHS]) + more


def _install_redirect(checkout: Checkout) -> Path:
    boot = checkout.scratch / "boot"
    boot.mkdir()
    shutil.copy(redirect.__file__, boot / "sitecustomize.py")
    settings = {
        "root": str(checkout.root),
        "copy": str(checkout.folder),
        "kept": [*checkout.environments, str(checkout.scratch)],
        "packages": _own_packages(checkout.folder),
    }
    (boot / redirect.SETTINGS_FILE).write_text(json.dumps(settings))
    return boot


def _own_packages(folder: Path) -> dict[str, str]:
    """Return the package that installing this project gives, with the folder that holds it.

    Its other packages are left out, since a local `datasets` folder must not hide the library of that name.
    """
    texts = [path.read_text(errors="replace") for name in _PROJECT_FILES if (path := folder / name).is_file()]
    names = {re.sub(r"[-.]", "_", match[1]).lower() for text in texts if (match := _PROJECT_NAME.search(text))}
    in_src = [path.parent for path in folder.glob("src/*/__init__.py")]
    packages = [path.parent for path in folder.glob("*/__init__.py")] + in_src
    only = in_src if texts and len(in_src) == 1 and not (folder / "src" / "__init__.py").exists() else []
    return {
        package.name: str(package.parent) for package in packages if package.name.lower() in names or package in only
    }


@contextlib.contextmanager
def _inside(checkout: Checkout, cwd: Path) -> Iterator[None]:
    """Point this process's folder and variables at the copy for a while, since the workload inherits them."""
    folder, variables = os.getcwd(), dict(os.environ)
    try:
        os.chdir(cwd)
        for name, value in variables.items():
            if name in LOCATION_VARIABLES:
                del os.environ[name]
            elif name not in ("HOME", "TMPDIR", "LEAKREPRO_HOME"):
                os.environ[name] = checkout.relocate(value)
        # `uv run` would otherwise install the copy into the user's own environment.
        os.environ.update(PWD=str(cwd), UV_NO_SYNC="1")
        yield
    finally:
        os.chdir(folder)
        os.environ.clear()
        os.environ.update(variables)

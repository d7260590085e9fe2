"""The files that `--export` and `--plot` write. Each format is one file, and one line of FORMATS."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from leakrepro.errors import BadInputError
from leakrepro.files import require_writable, write_atomically
from leakrepro.views.content.result import Result
from leakrepro.views.export import pictures, pprof, readings

FORMATS = {
    "pprof": pprof.PPROF,
    "csv": readings.CSV,
    "png": pictures.PNG,
    "svg": pictures.SVG,
}
_PICTURES = ("png", "svg")


class Export(NamedTuple):
    format: str
    path: Path

    def save(self, result: Result) -> str:
        """Write the file, and return a line that tells the user so."""
        chosen = FORMATS[self.format]
        content = chosen.render(_public_copy(result) if chosen.is_shared else result)
        try:
            write_atomically(self.path, content, private=not chosen.is_shared)
        except OSError as error:
            advice = "Export the saved record with `leakrepro show --export`."
            raise BadInputError(f"Cannot write {self.path}: {error.strerror}. {advice}") from error
        if self.format in _PICTURES:
            return f"Plot saved to {self.path}"
        return f"Exported for {self.format} to {self.path}"


def _public_copy(result: Result) -> Result:
    # These are slow to import, and `watch` checks its exports before it starts the job.
    from leakrepro.redaction.public import make_public
    from leakrepro.views.content.kinds import result_of

    return result_of(make_public(result.document, result.records))


def parse_exports(plot: str | None, values: Iterable[str] | None = None) -> list[Export]:
    """Read --plot and --export. They are checked before the run, so that a bad path costs no time."""
    exports = [] if plot is None else [_parse_plot(plot)]
    return exports + [_parse_export(value) for value in values or ()]


def _parse_plot(given: str) -> Export:
    path = Path(os.path.expanduser(given))
    name = path.suffix[1:].lower()
    if name not in _PICTURES:
        raise BadInputError(f"--plot: {given!r} must end in .png or .svg.")
    require_writable(path, "Give --plot a path in a writable folder.")
    return Export(name, path)


def _parse_export(value: str) -> Export:
    name, _, given = value.partition(":")
    if name not in FORMATS or not given:
        formats = ", ".join(FORMATS)
        raise BadInputError(
            f"--export: {value!r} is not FORMAT:PATH. Write one like pprof:heap.pb.gz. Formats: {formats}."
        )
    path = Path(os.path.expanduser(given))
    if given.endswith(os.sep) or path.is_dir():
        raise BadInputError(f"--export: {given} is a folder. Add a file's name.")
    require_writable(path, "Give --export a path in a writable folder.")
    if path.exists() and path.stat().st_size and not FORMATS[name].is_own(path):
        raise BadInputError(f"{path} exists and is not an earlier export, so it stays. Give --export another path.")
    return Export(name, path)

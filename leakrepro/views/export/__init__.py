"""The files that `--export` and `--plot` write. Each format is one file, and one line of FORMATS."""

import contextlib
import os
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from leakrepro.errors import BadInputError
from leakrepro.files import require_writable, write_atomically
from leakrepro.record.model import Record
from leakrepro.views.content.result import Result
from leakrepro.views.export import pictures, pprof, prometheus, readings, tensorboard
from leakrepro.views.export.base import Format, LiveFormat, require_free

FORMATS: dict[str, Format | LiveFormat] = {
    "pprof": pprof.PPROF,
    "tensorboard": tensorboard.TENSORBOARD,
    "prometheus": prometheus.PROMETHEUS,
    "csv": readings.CSV,
    "png": pictures.PNG,
    "svg": pictures.SVG,
}
_PICTURES = ("png", "svg")


class Export:
    def __init__(self, format: str, path: Path) -> None:
        self.format, self.path = format, path
        chosen = FORMATS[format]
        self._write = _live_writer(chosen, path) if isinstance(chosen, LiveFormat) else partial(_write, chosen, path)
        self.is_live = isinstance(chosen, LiveFormat)

    def save(self, result: Result) -> str:
        """Write the file, and return a line that tells the user so."""
        try:
            path = self._write(result)
        except OSError as error:
            advice = "Export the saved record with `leakrepro show --export`."
            raise BadInputError(f"Cannot write {self.path}: {error.strerror}. {advice}") from error
        if self.format in _PICTURES:
            return f"Plot saved to {path}"
        return f"Exported for {self.format} to {path}"


def update_live(exports: Iterable[Export], record: Record) -> None:
    """A failure is left for the last update to report, so that the job's own output is not disturbed."""
    from leakrepro.views.content.run import run_result

    for export in exports:
        if export.is_live:
            with contextlib.suppress(Exception):
                export.save(run_result(record))


def _write(chosen: Format, path: Path, result: Result) -> Path:
    content = chosen.render(_public_copy(result) if chosen.is_shared else result)
    write_atomically(path, content, private=not chosen.is_shared)
    return path


def _live_writer(chosen: LiveFormat, path: Path) -> Callable[[Result], Path]:
    update = chosen.start(path)
    return lambda result: update(_public_copy(result).records[0])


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
    chosen = FORMATS[name]
    if given.endswith(os.sep) and not (isinstance(chosen, LiveFormat) and chosen.is_folder):
        raise BadInputError(f"--export: {given} is a folder. Add a file's name.")
    if isinstance(chosen, Format):
        require_free(path, chosen.is_own)
    return Export(name, path)

"""What was run, in the same terms for a scenario and for a command. It is worked out from a record, and not saved."""

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple


class WorkloadInfo(NamedTuple):
    """A scenario or a command. Fields that do not apply to its kind are empty."""

    name: str  # a scenario's name, or a command's whole line
    label: str  # as titles show it
    source: str = ""
    source_sha256: str = ""
    arguments: Sequence[str] = ()  # a scenario's changed knobs, or the script's own arguments
    folder: str = ""  # of a user's scenario file, or where a command ran
    # Of a scenario:
    is_builtin: bool = False
    link: str | None = None  # to the report that it reproduces
    knobs: Mapping[str, bool | int | float | str] = {}
    dependencies: Sequence[str] = ()
    # Of a command:
    is_command: bool = False
    is_attached: bool = False  # it was already running
    argv: Sequence[str] = ()
    script: str | None = None

    def relative_path(self, file: str) -> str:
        """A file as the user would type it, from the folder where their command ran."""
        return file.removeprefix(f"{self.folder}/") if self.is_command else file

    def short_path(self, file: str) -> str:
        """Like `relative_path`, but a scenario's file goes by its name alone."""
        return self.relative_path(file) if self.is_command else os.path.basename(file)

"""What a record holds of a diagnosis."""

from msgspec import Struct


class Example(Struct, kw_only=True):
    """A built-in scenario with the same mechanism."""

    scenario: str
    title: str
    command: str  # the command that runs the scenario beside its fix


class Content(Struct, kw_only=True, frozen=True):
    """A part of a holder."""

    path: str  # such as `outputs[*].scores`
    bytes: int  # in all of the holder's entries, when it was last seen
    shape: str | None = None  # of the commonest array in it, such as float32[8, 64]


class Diagnosis(Struct, kw_only=True, frozen=True):
    cause: str | None = None
    bytes: int | None = None  # the part of the growth that this cause accounts for
    holder: str | None = None
    file: str | None = None
    cell: int | None = None  # of a notebook; `line` is then within it
    line: int | None = None
    code: str | None = None  # that line's text
    allocated_file: str | None = None  # the user's innermost line in the stacks that grew most
    allocated_cell: int | None = None
    allocated_line: int | None = None
    holder_class: str | None = None  # the class that has the holder, with its module
    contents: list[Content] = []  # the largest first
    created_file: str | None = None  # where the user's code makes the object that has the holder, or the garbage
    created_cell: int | None = None
    created_line: int | None = None
    library: str | None = None  # the package that `library_file` belongs to
    library_version: str | None = None
    library_file: str | None = None  # the library's line under the user's
    library_line: int | None = None
    library_code: str | None = None
    confirmed: bool = False  # tested, and not only inferred
    evidence: list[str] = []
    ruled_out: list[str] = []
    fix: str | None = None
    route: str | None = None  # of a server
    route_bytes: int | None = None  # for each of its own requests
    route_evidence: str | None = None
    traps: list[str] = []  # a notebook's traps that are not the cause, each with its fix
    example: Example | None = None
    also: "list[Diagnosis]" = []  # other leaks, each with a tenth of the growth or more

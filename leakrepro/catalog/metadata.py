"""Read a scenario's PEP 723 block, which lists its requirements and its variants."""

import datetime
import re
from typing import Annotated, Any, Literal

import msgspec
import tomli
from msgspec import Meta, Struct, field

from leakrepro.catalog.knobs import Value
from leakrepro.errors import BadInputError

DEFAULT_VARIANT = "default"
MAX_STEPS = 10**9

Expected = Literal["leak", "plateau", "stable", "oversized", "inconclusive"]
Fidelity = Literal["real-library", "nearest-release", "forced", "side-effect", "stand-in"]
Steps = Annotated[int, Meta(ge=1, le=MAX_STEPS)]

_OPENING = re.compile(r"^# /// script[ \t]*$", re.MULTILINE)
_CLOSING = re.compile(r"^# ///[ \t]*$", re.MULTILINE)


class _Table(Struct, kw_only=True, forbid_unknown_fields=True, rename="kebab"):
    pass


class Variant(_Table):
    role: Literal["reported", "control", "fix", "other"] = "other"
    about: str = ""
    knobs: dict[str, Value] = {}
    steps: Steps | None = None
    memory_limit: str | None = None
    expect: Expected | None = None
    expect_reported: Expected | None = None  # on the reporter's versions
    needs: str | None = None  # a requirement without which the variant cannot run
    note: str = ""
    fidelity: Fidelity | None = None  # if it differs from the scenario's


class Setup(_Table):
    versions: dict[str, str] = {}
    python: str | None = None  # such as "3.7" or ">=3.9,<3.12"
    date: datetime.date | None = None  # other packages are as they were then


class Reported(Setup):
    sizes: str = ""
    cause: str | None = None  # on those versions, if it differs
    nearest: Setup | None = None  # for when `versions` cannot be installed


class Metadata(_Table):
    title: str = ""
    source: str | None = None
    extra: str | None = None
    frameworks: list[str] = []
    cause: str | None = None  # The cause of the reported case, as a diagnosis names it.
    # Signs of its mechanism. Each is a part of a keeper's name or of a library's path, or a kind of fact.
    signs: list[str] = []
    steps: Steps = 200
    devices: list[Literal["cpu", "gpu"]] = field(default_factory=lambda: ["cpu", "gpu"])
    fidelity: Fidelity | None = None
    report: str = ""
    mechanism: str = ""
    fix: str = ""
    caveats: str = ""
    reported: Reported = field(default_factory=Reported)
    variants: dict[str, Variant] = {}

    @property
    def causes(self) -> list[str]:
        return list(filter(None, [self.cause, self.reported.cause]))

    @property
    def is_fixed_today(self) -> bool:
        """Return whether the problem shows only on the reporter's versions."""
        return any(
            variant.expect == "stable" and variant.expect_reported not in (None, "stable")
            for variant in self.variants.values()
        )

    def fidelity_of(self, variant: str) -> Fidelity | None:
        return self.variants[variant].fidelity or self.fidelity

    def shows_today(self, cause: str) -> bool:
        return cause == self.cause and not self.is_fixed_today


class _Tools(Struct):
    leakrepro: Metadata = field(default_factory=Metadata)


class _Block(Struct):
    dependencies: list[str] = []
    tool: _Tools = field(default_factory=_Tools)


def read_metadata(source: str) -> tuple[list[str], Metadata]:
    """Return the requirements and the `[tool.leakrepro]` table. Both are optional."""
    try:
        block = msgspec.convert(read_block(source), _Block)
    except (tomli.TOMLDecodeError, msgspec.ValidationError) as error:
        raise BadInputError(f"its `# /// script` block is wrong: {error}. See docs/writing-scenarios.md.") from error
    metadata = block.tool.leakrepro
    metadata.variants = {DEFAULT_VARIANT: Variant()} | metadata.variants
    return block.dependencies, metadata


def block_end(source: str) -> int | None:
    """Return the offset at which the block's closing line starts."""
    opening = _OPENING.search(source)
    closing = opening and _CLOSING.search(source, opening.end())
    return closing.start() if closing else None


def read_block(source: str) -> dict[str, Any]:
    opening = _OPENING.search(source)
    if opening is None:
        return {}
    # Blank lines stand in for those above, so that TOML errors give the file's own line numbers.
    lines = [""] * (source.count("\n", 0, opening.start()) + 1)
    for line in source[opening.end() + 1 :].split("\n"):
        if line.rstrip() == "# ///":
            return tomli.loads("\n".join(lines))
        if not line.startswith("#"):
            break
        lines.append(line[1:].removeprefix(" "))
    raise BadInputError("its `# /// script` block is not closed. Start each line with # and end with `# ///`.")

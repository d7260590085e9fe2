"""An environment that leakrepro built for a run."""

from datetime import datetime

from msgspec import Struct


class BuiltEnvironment(Struct, kw_only=True):
    description: str  # for people; it says so if a nearest release stood in
    requirements: list[str] = []
    as_of: str | None = None
    python: str = ""
    packages: dict[str, str] = {}  # every resolved version
    layered: bool = False  # the interpreter's own packages were visible behind these
    nearest: bool = False  # the reporter's releases could not be installed, and the declared nearest stood in
    flags: list[str] = []  # the arguments that build it again


class CachedEnvironment(Struct, kw_only=True):
    name: str
    path: str
    bytes: int
    last_used: datetime
    in_use: bool
    environment: BuiltEnvironment | None  # null unless it was built completely

"""The user's own packages and modules, as a run saw them."""

from msgspec import Struct


class OwnPackage(Struct, kw_only=True):
    """An installed distribution whose code counted as the user's: it provides the command, or --mine names it."""

    name: str
    version: str
    folder: str  # the import folder that it is installed in
    modules: list[str]  # its outermost packages and modules; an editable install has none there


class OwnModule(Struct, kw_only=True):
    """One of the user's modules that some process of the run imported."""

    name: str
    file: str

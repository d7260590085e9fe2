"""The installed packages that are not public libraries."""

from msgspec import Struct


class OwnPackage(Struct, kw_only=True):
    """An installed distribution whose code counted as the user's: it provides the command, or --mine names it."""

    name: str
    version: str
    folder: str  # the import folder that it is installed in
    modules: list[str]  # its outermost packages and modules; an editable install has none there

"""What was replaced and what was kept, for the reporter's eyes only. None of this goes into the attachment."""

from msgspec import Struct

USER, HOST, REDACTED = "USER", "HOST", "REDACTED"


class Replaced(Struct):
    text: str  # only the start of a secret, since a terminal may be a CI log
    replacement: str
    reason: str
    places: list[str]


class Kept(Struct):
    text: str  # as published
    reason: str
    places: list[str]


class Review:
    """Each text is listed once, with all of its places."""

    def __init__(self) -> None:
        self.place = ""  # where the text that is being redacted comes from
        self.replaced: dict[str, Replaced] = {}
        self.kept: dict[str, Kept] = {}

    def replace(self, text: str, replacement: str, reason: str) -> str:
        if text != replacement:
            is_secret = replacement.startswith(REDACTED)
            shown = text[: min(4, len(text) // 3)] + "..." if is_secret else text
            self._add_place(self.replaced.setdefault(text, Replaced(shown, replacement, reason, [])))
        return replacement

    def keep(self, text: str, reason: str) -> str:
        self._add_place(self.kept.setdefault(text, Kept(text, reason, [])))
        return text

    def _add_place(self, entry: Replaced | Kept) -> None:
        if self.place not in entry.places:
            entry.places.append(self.place)

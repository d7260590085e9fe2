"""What was replaced and what was kept, for the reporter's eyes only. None of this goes into the attachment."""

import enum

from msgspec import Struct

from leakrepro.redaction.stand_ins import HIDDEN


class Use(enum.Enum):
    """What happens to the public copy. Secrets are removed for every use."""

    UNREVIEWED = enum.auto()  # nobody reads it first, so what may be private is removed too
    REVIEWED = enum.auto()  # the user is shown what may be private, and it stays
    COMPARED = enum.auto()  # later runs are compared with it, so settings that are not secret stay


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
        self.file = ""  # the attached file that this place is in, if any
        self.replaced: dict[str, Replaced] = {}
        self.kept: dict[str, Kept] = {}

    def replace(self, text: str, replacement: str, reason: str) -> str:
        if text != replacement:
            shown = text[: min(4, len(text) // 3)] + "..." if HIDDEN.search(replacement) else text
            self._add_place(self.replaced.setdefault(text, Replaced(shown, replacement, reason, [])))
        return replacement

    def keep(self, text: str, reason: str) -> str:
        self._add_place(self.kept.setdefault(text, Kept(text, reason, [])))
        return text

    def summary(self) -> str:
        """Say where and why texts were replaced, without giving the texts."""
        return "; ".join(dict.fromkeys(f"{entry.places[0]}, {entry.reason}" for entry in self.replaced.values()))

    def _add_place(self, entry: Replaced | Kept) -> None:
        place = f"{self.file} {self.place}".strip()
        if place not in entry.places:
            entry.places.append(place)

"""Match files whose names differ from run to run, as those in a folder that is named after the time or a new id."""

import re

from msgspec.structs import replace

from leakrepro.experiments.fix.results.texts import Results

_PART = re.compile(r"[\w-]+")
_SHORTEST = 5  # A shorter part is more likely a count, and could be mistaken for a number in the output.


def parts_of_names(results: Results) -> set[str]:
    names = (text.name for text in results.texts if text.kind in ("file", "temporary"))
    return {part for name in names for part in _PART.findall(name)}


def with_steady_names(results: Results, steady: set[str]) -> Results:
    """Put a star for each part of a name that only this run has, in the name and wherever it is printed."""
    own = {part for part in parts_of_names(results) - steady if len(part) >= _SHORTEST and re.search(r"\d", part)}
    if not own:
        return results

    def starred(text: str) -> str:
        return _PART.sub(lambda match: "*" if match[0] in own else match[0], text)

    texts = [replace(text, name=starred(text.name), lines=list(map(starred, text.lines))) for text in results.texts]
    return replace(results, texts=texts)

"""Find built-in scenarios by framework, cause or words."""

from collections.abc import Collection, Iterable, Sequence

from leakrepro.catalog.scenario import Scenario, builtin_scenarios
from leakrepro.errors import BadInputError, suggest

_OTHER_NAMES = {"pytorch": "torch", "tf": "tensorflow", "luajit": "lua"}
# Any other cause can come about in many ways, so there a scenario's signs have to be seen too.
_ONE_MECHANISM = (
    "copy-on-write", "fragmentation", "growing-graph", "pinned-views", "recompilation", "retained-graph", "retracing",
)  # fmt: skip


def search(words: Sequence[str] = (), framework: str | None = None, cause: str | None = None) -> list[Scenario]:
    """Those that match all that is given."""
    found = everything = builtin_scenarios()
    if framework is not None:
        name = _known("--framework", framework, (name for each in everything for name in each.metadata.frameworks))
        found = [each for each in found if name in each.metadata.frameworks]
    if cause is not None:
        name = _known("--cause", cause, (name for each in everything for name in each.metadata.causes))
        found = [each for each in found if name in each.metadata.causes]
    terms = " ".join(words).casefold().split()
    return [each for each in found if all(term in _text_of(each) for term in terms)]


def _known(option: str, given: str, names: Iterable[str]) -> str:
    known = sorted(set(names))
    name = "-".join(given.casefold().replace("_", " ").split())
    name = _OTHER_NAMES.get(name, name)
    if name not in known:
        raise BadInputError(f"{option}: no scenario has {given!r}. {suggest(name, known)}")
    return name


def _text_of(scenario: Scenario) -> str:
    about = scenario.metadata
    aliases = [other for other, name in _OTHER_NAMES.items() if name in about.frameworks]
    parts = [scenario.name, about.title, about.source, about.report, about.mechanism, about.fix]
    return " ".join(filter(None, [*parts, *about.causes, *about.frameworks, *aliases])).casefold()


def closest_example(cause: str, libraries: Collection[str], signs: Collection[str] = ()) -> Scenario | None:
    """One with the same mechanism: on the user's own libraries if possible, and then one that shows it today."""

    def has_same_mechanism(scenario: Scenario) -> bool:
        about = scenario.metadata
        if cause not in about.causes:
            return False
        if cause in _ONE_MECHANISM:
            return True
        return any(wanted in sign for wanted in about.signs for sign in signs)

    def closeness(scenario: Scenario) -> tuple[bool, bool, bool, bool, int]:
        about = scenario.metadata
        used = sum(name in libraries for name in about.frameworks)
        grows = any(variant.role == "reported" and variant.expect == "leak" for variant in about.variants.values())
        return used == len(about.frameworks), used > 0, about.shows_today(cause), grows, used

    return max(filter(has_same_mechanism, builtin_scenarios()), key=closeness, default=None)

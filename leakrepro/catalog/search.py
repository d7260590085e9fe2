"""Find built-in scenarios by framework, cause or words."""

from collections.abc import Collection, Iterable, Sequence

from leakrepro.catalog.scenario import Scenario, builtin_scenarios
from leakrepro.errors import BadInputError, suggest

_OTHER_NAMES = {"pytorch": "torch", "tf": "tensorflow", "luajit": "lua"}
# Each of these causes has one mechanism. For any other cause, an example must also match by the scenario's `signs`.
_ONE_MECHANISM = (
    "copy-on-write", "fragmentation", "growing-graph", "pinned-views", "recompilation", "retained-graph", "retracing",
)  # fmt: skip


def search(words: Sequence[str] = (), framework: str | None = None, cause: str | None = None) -> list[Scenario]:
    """Return the built-in scenarios that match every filter that is given."""
    found = everything = builtin_scenarios()
    if framework is not None:
        name = _known(
            "--framework", framework, (name for scenario in everything for name in scenario.metadata.frameworks)
        )
        found = [scenario for scenario in found if name in scenario.metadata.frameworks]
    if cause is not None:
        name = _known("--cause", cause, (name for scenario in everything for name in scenario.metadata.causes))
        found = [scenario for scenario in found if name in scenario.metadata.causes]
    terms = " ".join(words).casefold().split()
    return [scenario for scenario in found if all(term in _text_of(scenario) for term in terms)]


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
    """Return a built-in scenario with the same mechanism.

    One that uses the user's libraries is preferred, and then one that still shows the problem today.
    """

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

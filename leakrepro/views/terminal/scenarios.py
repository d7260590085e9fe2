"""The catalogue on the terminal, and as JSON."""

from typing import Any

import msgspec
from rich.console import Console

from leakrepro.catalog.knobs import Knob
from leakrepro.catalog.metadata import Variant
from leakrepro.catalog.scenario import Scenario
from leakrepro.views.terminal.console import LABEL_STYLES, columns, emit, emit_verbatim, facts, literal, prose

_FIDELITY = {
    "real-library": "The real library.",
    "nearest-release": "The real library, in the nearest release that can be installed.",
    "forced": "The real library, which the scenario makes behave as the reporter's release did.",
    "side-effect": "The real library, but the report is about something other than memory.",
    "stand-in": "A stand-in for the reported library.",
}


def show_list(console: Console, scenarios: list[Scenario]) -> None:
    if not scenarios:
        emit(console, "No scenario matches. Try fewer words, or `leakrepro list` for all of them.")
        return
    table = columns("Scenario", "Cause", "Report")
    table.columns[0].no_wrap = table.columns[1].no_wrap = True
    for scenario in scenarios:
        metadata = scenario.metadata
        table.add_row(literal(scenario.name, "cyan"), literal("\n".join(metadata.causes)), literal(metadata.title))
    emit(console, table, "", "`leakrepro show NAME` explains one, and `leakrepro run NAME` runs it.")


def show_scenario(console: Console, scenario: Scenario) -> None:
    metadata = scenario.metadata
    emit(console, literal(": ".join(filter(None, [scenario.name, metadata.title])), "bold"))
    if metadata.source:
        emit_verbatim(console, metadata.source, "dim")
    versions = ", ".join(f"{name} {version}" for name, version in metadata.reported.versions.items())
    rows = [
        ("Report", metadata.report),
        ("Versions", versions or (f"Those of {metadata.reported.date}." if metadata.reported.date else "")),
        ("Sizes", metadata.reported.sizes),
        ("Cause", "; as reported, ".join(metadata.causes)),
        ("Mechanism", metadata.mechanism),
        ("Fix", metadata.fix),
        ("Faithful?", f"{_FIDELITY.get(metadata.fidelity or '', '')} {metadata.caveats}"),
        ("Needs", ", ".join(scenario.dependencies) + (f" (the {metadata.extra} extra)" if metadata.extra else "")),
    ]
    emit(console, "", facts((label, prose(text)) for label, text in rows), "")
    variants = columns("Variant", "Expected", "What it is")
    for name, variant in metadata.variants.items():
        expected = literal(variant.expect or "", LABEL_STYLES.get(variant.expect or "", ""))
        variants.add_row(literal(name, "cyan"), expected, literal(_describe_variant(variant)))
    emit(console, variants, "")
    if scenario.knobs:
        knobs = columns("Knob", "Default", "What it sets")
        for knob in scenario.knobs.values():
            default = ("on" if knob.default else "off") if knob.kind is bool else knob.default
            knobs.add_row(literal(f"--{knob.name}", "cyan"), literal(default), literal(knob_help(knob)))
        emit(console, knobs)


def _describe_variant(variant: Variant) -> str:
    remarks = [
        variant.role if variant.role != "other" else "",
        f"{variant.expect_reported} on the reporter's versions" if variant.expect_reported else "",
        f"needs {variant.needs}" if variant.needs else "",
        f"fidelity: {variant.fidelity}" if variant.fidelity else "",
    ]
    return f"{variant.about} ({'; '.join(filter(None, remarks))})".removesuffix(" ()")


def knob_help(knob: Knob) -> str:
    return f"{knob.help} ({knob.allowed})".strip() if knob.allowed else knob.help


def scenario_as_json(scenario: Scenario) -> dict[str, Any]:
    metadata = msgspec.structs.asdict(scenario.metadata)
    metadata["variants"] = {
        name: msgspec.structs.asdict(variant) for name, variant in scenario.metadata.variants.items()
    }
    knobs = {
        name: {"type": knob.kind.__name__, "default": knob.default, "help": knob.help}
        | {"choices": knob.choices or None, "min": knob.low, "max": knob.high}
        for name, knob in scenario.knobs.items()
    }
    return {"name": scenario.name, "dependencies": scenario.dependencies, **metadata, "knobs": knobs}

"""Write docs/scenarios/NAME.md, and that scenario's row of docs/catalogue.md, from its metadata and real runs.

    python scripts/scenario_pages.py [NAME...]

Needs the scenarios' frameworks and Python 3.7, and builds the reporters' environments: about 25 GiB for them all.
"""

import os
import shlex
import subprocess
import sys
import tempfile
import textwrap
from importlib.metadata import distributions
from pathlib import Path
from typing import NamedTuple, TypeVar

from packaging.utils import canonicalize_name

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

from leakrepro.catalog.scenario import Scenario, builtin_paths, find_scenario  # noqa: E402
from leakrepro.record.comparison import Comparison  # noqa: E402
from leakrepro.record.model import Record  # noqa: E402
from leakrepro.record.storage import convert_document, read_document  # noqa: E402
from leakrepro.units import format_size  # noqa: E402
from leakrepro.views.terminal.scenarios import knob_help  # noqa: E402

Result = TypeVar("Result", Comparison, Record)

PAGES = ROOT / "docs" / "scenarios"
CATALOGUE = ROOT / "docs" / "catalogue.md"
CATALOGUE_OPENING = """\
<!-- Written by scripts/scenario_pages.py, from one run of each reported case on a 2-core Linux machine's CPU. -->

# The catalogue

Each scenario is one reported case, with its fix. `leakrepro list` finds them by `--framework`, `--cause` or words,
`leakrepro compare NAME` runs a case beside its fix, and `leakrepro check --catalog` holds them all to their verdicts.

The last two columns come from `leakrepro run` and the same with [`--as-reported`](environments.md). *Nearest* means
that the reporter's release cannot be installed, and *by date* that the report's date chose the releases.
"""
CATALOGUE_HEADINGS = ["Scenario", "Report", "How faithful?", "Reproduces today?", "On the reporter's versions?"]
CATALOGUE_CLOSING = """
## How faithful each is

No scenario runs the reporter's own program: each is written anew, with a small model and synthetic data. Its page says
what else differs.
"""


class Faithfulness(NamedTuple):
    name: str
    yes: str  # the table's answer when the problem shows
    meaning: str


FAITHFULNESS = {
    "real-library": Faithfulness(
        "Real library", "Yes", "The library that keeps the memory runs as it is, and is used as reported"
    ),
    "nearest-release": Faithfulness(
        "Nearest release", "Yes", "The same, but a nearby release takes the place of the reporter's"
    ),
    "forced": Faithfulness(
        "Forced",
        "Only if forced",
        "Today's release behaves differently, so the scenario makes it behave as the reporter's did",
    ),
    "side-effect": Faithfulness(
        "Side effect",
        "As a side effect",
        "The report is about time or compiling. The scenario shows what the same habit does to memory",
    ),
    "stand-in": Faithfulness(
        "Stand-in", "In a stand-in", "The reported library cannot be installed, and other code imitates it"
    ),
}


def compare_arguments(scenario: Scenario) -> list[str]:
    """The reported cases, their controls and their fixes, in the reporter's versions if only those show the problem."""
    variants = scenario.metadata.variants
    telling = [name for name, variant in variants.items() if variant.role != "other"]
    names = telling if len(telling) < len(variants) else []
    return ["compare", scenario.name, *names, *(["--as-reported"] if scenario.metadata.is_fixed_today else [])]


def run_leakrepro(arguments: list[str], kind: type[Result]) -> tuple[str, Result]:
    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder) / "result.json"
        output = subprocess.run(
            [sys.executable, "-m", "leakrepro", *arguments, "--out", str(saved)],
            cwd=ROOT,
            env=os.environ | {"COLUMNS": "100", "NO_COLOR": "1", "PYTHONIOENCODING": "utf-8"},
            stdout=subprocess.PIPE,
            encoding="utf-8",
            check=True,
        ).stdout
        return output, convert_document(read_document(saved), kind, saved)


def paragraphs(text: str) -> str:
    parts = (" ".join(part.split()).replace("<", "&lt;").replace("*", r"\*") for part in text.strip().split("\n\n"))
    return "\n\n".join(textwrap.fill(part, 120, break_on_hyphens=False, break_long_words=False) for part in parts)


def table_row(cells: list[str]) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def table(headings: list[str], rows: list[list[str]]) -> str:
    return "\n".join(map(table_row, [headings, ["---"] * len(headings), *rows]))


def versions_of(scenario: Scenario, record: Record) -> dict[str, str]:
    """A record has the versions of only the best-known libraries, so add the scenario's others."""
    built = record.built_environment
    installed = built.packages if built else {canonicalize_name(each.name): each.version for each in distributions()}
    others = [name for name in scenario.metadata.frameworks if name in installed and name not in record.versions]
    return record.versions | {name: installed[name] for name in others}


def method(scenario: Scenario, comparison: Comparison) -> str:
    """Of the last entry, which is in today's versions."""
    record = comparison.entries[-1].record
    machine = record.machine
    versions = ", ".join(f"{name} {version}" for name, version in versions_of(scenario, record).items())
    return (
        f"One run of each, on a shared Linux machine with {machine.cores} cores ({machine.cpu}) and "
        f"{format_size(machine.memory_bytes)}, with {versions}."
    )


def page(scenario: Scenario, arguments: list[str], output: str, comparison: Comparison) -> str:
    metadata = scenario.metadata
    versions = ", ".join(f"{name} {version}" for name, version in metadata.reported.versions.items())
    variants = [
        [f"`{name}`", "" if variant.role == "other" else variant.role, variant.about, variant.expect or ""]
        for name, variant in metadata.variants.items()
    ]
    for row, variant in zip(variants, metadata.variants.values(), strict=True):
        if variant.expect_reported not in (None, variant.expect):
            row[-1] += f"; {variant.expect_reported} as reported"
    knobs = [
        [
            f"`--{knob.name}`",
            ("on" if knob.default else "off") if knob.kind is bool else str(knob.default),
            knob_help(knob),
        ]
        for knob in scenario.knobs.values()
    ]
    reported = f"Sizes: {metadata.reported.sizes} " + (f"The reporter had {versions}." if versions else "")
    extra = f" It needs the `{metadata.extra}` extra." if metadata.extra else ""
    parts = [
        f"<!-- Written by scripts/scenario_pages.py. Edit scenarios/{scenario.path.name}, and run it again. -->",
        f"# {scenario.name}: {metadata.title}",
        "## The report",
        paragraphs(metadata.report),
        paragraphs(reported),
        f"Source: <{metadata.source}>" if metadata.source else "",
        "## Why it happens",
        paragraphs(metadata.mechanism),
        "## The fix",
        paragraphs(metadata.fix),
        f"```console\n$ leakrepro {shlex.join(arguments)}\n{output}```",
        paragraphs(method(scenario, comparison) + extra),
        "## How faithful it is" if metadata.caveats else "",
        paragraphs(metadata.caveats),
        "## Variants",
        table(["Variant", "Role", "What it is", "Expected"], variants),
        *(["## Knobs", table(["Knob", "Default", "What it sets"], knobs)] if knobs else []),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def reproduction(scenario: Scenario, record: Record, fidelity: str) -> str:
    verdict, built = record.verdict, record.built_environment
    yes = "Yes" if built and fidelity == "forced" else FAITHFULNESS[fidelity].yes  # the old release needs no forcing
    answer = {"stable": "No", "inconclusive": "Cannot tell"}.get(verdict.label, yes)
    amounts = {"leak": verdict.pace, "plateau": f"{format_size(verdict.growth_bytes or 0)} after warm-up"}
    known = versions_of(scenario, record)
    versions = [f"{name} {known[name]}" for name in scenario.metadata.frameworks if name in known]
    if built and (built.nearest or not scenario.metadata.reported.versions):
        versions.append("nearest" if built.nearest else "by date")
    found = ", ".join(filter(None, [verdict.label, amounts.get(verdict.label)]))
    return f"**{answer}**: {found} ({', '.join(versions)})".removesuffix(" ()")


def catalogue_row(scenario: Scenario, comparison: Comparison) -> str:
    """Of the reported variant that shows the problem best."""
    metadata = scenario.metadata
    reported = [name for name, variant in metadata.variants.items() if variant.role == "reported"]
    variant = next((name for name in reported if metadata.variants[name].expect != "stable"), reported[0])
    records = {entry.name: entry.record for entry in comparison.entries}
    today, then = records.get(variant) or records[f"{variant} (today)"], records.get(f"{variant} (as reported)")
    if then is None and (metadata.reported.versions or metadata.reported.date):
        then = run_leakrepro(["run", scenario.name, "--variant", variant, "--as-reported"], Record)[1]
    link = f"[`{scenario.name}`](scenarios/{scenario.name}.md)" + ("" if variant == "default" else f" `{variant}`")
    fidelity = metadata.fidelity_of(variant)
    on_ours = reproduction(scenario, today, fidelity)
    on_theirs = reproduction(scenario, then, fidelity) if then else "They cannot be installed"
    return table_row([link, f"[{metadata.title}]({metadata.source})", FAITHFULNESS[fidelity].name, on_ours, on_theirs])


def replace_row(name: str, row: str) -> None:
    lines = CATALOGUE.read_text(encoding="utf-8").splitlines() if CATALOGUE.exists() else []
    rows = {line.split("`")[1]: line for line in lines if line.startswith("| [`")} | {name: row}
    parts = [
        CATALOGUE_OPENING,
        table(CATALOGUE_HEADINGS, []),
        *(rows[each] for each in builtin_paths() if each in rows),
        CATALOGUE_CLOSING,
        table(["How faithful?", "Meaning"], [[each.name, each.meaning] for each in FAITHFULNESS.values()]),
    ]
    CATALOGUE.write_text("\n".join(parts) + "\n", encoding="utf-8")


def main(names: list[str]) -> int:
    PAGES.mkdir(parents=True, exist_ok=True)
    failed = []
    for scenario in map(find_scenario, names or builtin_paths()):
        arguments = compare_arguments(scenario)
        try:
            output, comparison = run_leakrepro(arguments, Comparison)
            row = catalogue_row(scenario, comparison)
        except subprocess.CalledProcessError:
            failed.append(scenario.name)
            continue
        (PAGES / f"{scenario.name}.md").write_text(page(scenario, arguments, output, comparison), encoding="utf-8")
        replace_row(scenario.name, row)
    if failed:
        print(f"These pages stay as they were, because a run failed: {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

"""What this machine can measure, on the terminal."""

from rich.console import Console

from leakrepro.files import state_dir
from leakrepro.record import layers
from leakrepro.record.capabilities import Capabilities
from leakrepro.units import format_size, plural
from leakrepro.views.terminal.console import columns, emit, emit_verbatim, facts, literal


def show_capabilities(console: Console, found: Capabilities) -> None:
    machine = found.machine
    limit = format_size(found.default_memory_limit_bytes)
    rows = [
        ("Machine", f"{machine.system}, {machine.libc}, {plural(machine.cores, 'core')} of {machine.cpu}"),
        (
            "Memory",
            f"{format_size(found.free_bytes)} free of {format_size(machine.memory_bytes)}; default limit {limit}",
        ),
        ("Python", f"{found.python_version} at {found.python}"),
        ("Measures", ", ".join(layers.TITLES[layer] for layer in found.layers)),
        ("Allocations", found.recorder_problem or "Recorded, with their call stacks"),
        ("GPU", found.gpu_problem or "; ".join(gpu.label for gpu in machine.gpus)),
        ("Sandbox", found.sandbox_problem or "Available for experiments"),
        ("Records", str(state_dir() / "runs")),
        *(("Warning", warning) for warning in found.warnings),
    ]
    table = columns("Scenario", "State", "Installed")
    for name, readiness in found.scenarios.items():
        state = literal("missing", "yellow") if readiness.install else literal("ready", "green")
        table.add_row(literal(name), state, literal(", ".join(map(" ".join, readiness.installed.items()))))
    emit(console, facts(rows), "", table)
    if commands := dict.fromkeys(readiness.install for readiness in found.scenarios.values() if readiness.install):
        emit_verbatim(console, "\n".join(["\nTo install what is missing:", *commands]))

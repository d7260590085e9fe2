from typing import Annotated

import typer
from msgspec.structs import replace

from leakrepro.cli import exits, options, series
from leakrepro.cli.groups import option_groups
from leakrepro.cli.knobs import WorkloadCommand, given_command, given_knobs
from leakrepro.cli.sandbox import InPlace, with_sandbox
from leakrepro.cli.workloads import chosen_workload
from leakrepro.errors import BadInputError
from leakrepro.units import parse_size
from leakrepro.workload.options import Options

Lists = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="NAME|FILE.py|KNOB=A,B,C",
        help="A scenario, unless a command follows `--`. Then one or two numeric knobs: 64 points at most.",
    ),
]
Predict = Annotated[list[str] | None, typer.Option(metavar="KNOB=VALUE", help="A size to predict. Repeatable.")]
Budget = Annotated[str | None, typer.Option(metavar="SIZE", help="Find the largest first knob that fits, as in 4GiB.")]
Verify = Annotated[
    bool | None,
    typer.Option(
        "--verify/--no-verify",
        help="Test the answer by real runs. By default a budget is tested, and predicted sizes are not.",
        show_default=False,
    ),
]
HostMemory = Annotated[bool, typer.Option("--host-memory", help="On a GPU, fit the host's peak instead.")]
Tensors = Annotated[bool, typer.Option("--tensors", help="Fit only the live tensors, and give the rest apart.")]
Force = Annotated[bool, typer.Option("--force", help="Run every point, even those of an interrupted sweep.")]


@option_groups(how=options.run_options)
def sweep(
    context: typer.Context,
    lists: Lists = None,
    *,
    predict: Predict = None,
    budget: Budget = None,
    verify: Verify = None,
    host_memory: HostMemory = False,
    tensors: Tensors = False,
    force: Force = False,
    variant: options.Variant = None,
    in_place: InPlace = False,
    how: Options,
    out: options.Out = None,
    plot: options.Plot = None,
    json: options.Json = False,
    brief: options.Brief = False,
) -> None:
    """Find the largest size that fits, or predict the peak at a larger size.

    \b
    For example:
      leakrepro sweep batch=8,16,32 --budget 4GiB -- python train.py --batch-size {batch}
      leakrepro sweep keras-embedding dim=50,100,200 --predict dim=1000

    Each point runs only until its memory stops rising, unless --steps is given.
    """
    from leakrepro.experiments.cache import RunCache
    from leakrepro.experiments.grid import read_grid, read_targets
    from leakrepro.experiments.sweep.run import Questions, run_sweep, usual_values
    from leakrepro.record.storage import choose_destination, fresh_name
    from leakrepro.views.content.sweep import sweep_result
    from leakrepro.views.export import parse_exports
    from leakrepro.workload.placeholders import read_values, require_match

    name, words, knobs = None, lists or [], {}
    if command := given_command(context):
        require_match([command], list(knobs := read_values(words)))
        if not knobs:
            raise BadInputError("Give a knob and its values, as in `sweep batch=8,16,32 -- python train.py {batch}`.")
        words = [word for word in words if "," in word] or words  # a knob with one value only fills its placeholder
    elif words:
        name, *words = words
    workload = chosen_workload(context, name, variant, how, knobs)
    grid = read_grid(workload, words)
    for knob in grid.keys() & given_knobs(context).keys():
        raise BadInputError(f"{knob} is swept, so --{knob} cannot fix it too. Leave one of them out.")
    targets = read_targets(workload, predict or [], usual_values(workload, grid))
    questions = Questions(targets, None if budget is None else parse_size(budget, "--budget"), verify)
    form = options.json_form(json, brief)
    exports = parse_exports(plot)
    path = choose_destination(out, fresh_name(f"{workload.name}-sweep"))

    cache = RunCache("sweeps", options.live_display(), series.announce, resume=not force)
    how = with_sandbox(replace(how, explain=tensors, sandboxed=not in_place), workload)
    result = run_sweep(workload, how, cache, grid, questions, "host" if host_memory else None)
    result.command = series.typed_command(context)
    series.deliver(sweep_result(result), path, exports, form)
    if result.outcome == "completed":
        cache.forget()
    raise typer.Exit(exits.for_outcome(result.outcome))


def register(app: typer.Typer) -> None:
    app.command(cls=WorkloadCommand)(sweep)

from typing import TYPE_CHECKING, Annotated

import typer
from msgspec.structs import replace

from leakrepro.cli import exits, options, series
from leakrepro.cli.groups import option_groups
from leakrepro.cli.knobs import WorkloadCommand, given_command
from leakrepro.cli.sandbox import InPlace, with_sandbox
from leakrepro.cli.workloads import chosen_workload
from leakrepro.errors import BadInputError
from leakrepro.units import parse_size
from leakrepro.workload.options import Options

if TYPE_CHECKING:
    from leakrepro.experiments.history import History


@option_groups(how=options.run_options)
def bisect(
    context: typer.Context,
    name: options.WorkloadName = None,
    *,
    commits: Annotated[
        str | None, typer.Option(metavar="GOOD..BAD", help="The commits of this repository to search.")
    ] = None,
    package: Annotated[
        str | None, typer.Option(metavar="NAME", help="The package whose releases are searched.")
    ] = None,
    start: Annotated[str | None, typer.Option("--from", metavar="VERSION", help="One end of the releases.")] = None,
    end: Annotated[
        str | None,
        typer.Option("--to", metavar="VERSION", help="The other. Default: the newest that can be installed."),
    ] = None,
    max_peak: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Find where the resident peak crosses this, not a leak.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Measure every release or commit in the range.")] = False,
    pre: Annotated[bool, typer.Option("--pre", help="Include pre-releases.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Run again what an interrupted bisection measured.")] = False,
    variant: options.Variant = None,
    in_place: InPlace = False,
    how: Options,
    out: options.Out = None,
    plot: options.Plot = None,
    json: options.Json = False,
    brief: options.Brief = False,
) -> None:
    """Find the commit or release where a leak began or was fixed.

    \b
    For example:
      leakrepro bisect --commits v1.2..HEAD -- python train.py
      leakrepro bisect --package numpy --from 2.2.0 --to 2.4.0 -- python train.py

    Each commit runs in a copy of the repository. Each release gets an environment of its own, with other packages as
    they were on its date.
    """
    from leakrepro.experiments import bisect as experiment
    from leakrepro.experiments.cache import RunCache
    from leakrepro.record.storage import choose_destination, fresh_name
    from leakrepro.views.content.bisection import bisection_result
    from leakrepro.views.export import parse_exports

    if commits is not None and (package or start or end or pre):
        raise BadInputError("--commits searches your repository. Leave out --package, --from, --to and --pre.")
    if commits and name and given_command(context) and ".." not in commits:
        raise BadInputError(f"--commits takes one range. Write it as {commits}..{name}.")
    workload = chosen_workload(context, name, variant, how)
    peak = None if max_peak is None else parse_size(max_peak, "--max-peak")
    if peak is not None and how.memory_limit is not None and peak >= how.memory_limit:
        raise BadInputError("No run could pass --max-peak, as --memory-limit would stop it first. Raise the limit.")
    form = options.json_form(json, brief)
    exports = parse_exports(plot)
    path = choose_destination(out, fresh_name("bisection"))
    cache = RunCache("bisections", options.live_display(), series.announce, resume=not force)
    how = replace(how, sandboxed=not in_place)
    history: History
    if commits is not None:
        from leakrepro.experiments.commits import Commits
        from leakrepro.workload.git import find_repository

        history = Commits(find_repository(), commits, workload, with_sandbox(how, workload, at_commits=True), cache)
    elif package is not None and start is not None:
        from leakrepro.experiments.releases import Releases, check_request, in_range
        from leakrepro.runner.envs.releases import list_releases

        check_request(package, how)
        releases = in_range(package, list_releases(package), start, end, pre)
        history = Releases(package, releases, workload, with_sandbox(how, workload), cache, open_ended=end is None)
    else:
        raise BadInputError("Say what to search: --commits GOOD..BAD, or --package NAME with --from VERSION.")

    bisection = experiment.bisect(history, peak, everything)
    bisection.command = series.typed_command(context)
    series.deliver(bisection_result(bisection), path, exports, form)
    if bisection.outcome != "interrupted":
        cache.forget()
    raise typer.Exit(exits.for_outcome(bisection.outcome))


def register(app: typer.Typer) -> None:
    app.command(cls=WorkloadCommand)(bisect)

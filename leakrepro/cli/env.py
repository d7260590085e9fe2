from datetime import datetime, timedelta, timezone
from typing import Annotated

import typer

from leakrepro.cli import options
from leakrepro.errors import BadInputError
from leakrepro.record.model import FORMAT
from leakrepro.runner.envs import cache
from leakrepro.views.terminal.console import make_console
from leakrepro.views.terminal.environments import show_environments, show_pruned


def list_environments(json: options.Json = False) -> None:
    """List the built environments and their sizes.

    For example: leakrepro env list --json
    """
    environments = [cache.describe(folder) for folder in cache.folders()]
    environments.sort(key=lambda environment: environment.last_used, reverse=True)
    if json:
        options.print_json({"format": FORMAT, "kind": "environments", "environments": environments})
    else:
        show_environments(make_console(), environments, cache.cache_dir())


def prune(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME]...", help="From `env list`. Default: all.")
    ] = None,
    unused_days: Annotated[
        int | None, typer.Option(min=0, max=36500, metavar="N", help="Only those not used for this many days.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Remove built environments. Those that a run is using stay.

    For example: leakrepro env prune --unused-days 30
    """
    known = {environment.name: environment for environment in map(cache.describe, cache.folders())}
    if unknown := [name for name in names or [] if name not in known]:
        raise BadInputError(f"There is no environment {unknown[0]!r}. `leakrepro env list` gives their names.")
    chosen = [environment for name, environment in known.items() if not names or name in names]
    if unused_days is not None:
        chosen = [
            built for built in chosen if datetime.now(timezone.utc) - built.last_used >= timedelta(days=unused_days)
        ]
    removed = [built for built in chosen if cache.remove_unless_in_use(cache.folder_for(built.name))]
    in_use = [built for built in chosen if built not in removed]
    if json:
        options.print_json({"format": FORMAT, "kind": "pruned", "removed": removed, "in_use": in_use})
    else:
        show_pruned(make_console(), removed, in_use)


def register(app: typer.Typer) -> None:
    about = "List and remove built environments.\n\nFor example: leakrepro env list"
    group = typer.Typer(help=about, no_args_is_help=True, rich_markup_mode=None)
    group.command("list")(list_environments)
    group.command()(prune)
    app.add_typer(group, name="env")

"""The curve and progress bar while a run goes on."""

import contextlib
from collections.abc import Iterator

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from leakrepro.record.model import Settings
from leakrepro.record.progress import OnProgress, Progress
from leakrepro.units import format_size
from leakrepro.views.content.curves import main_layers, panel
from leakrepro.views.terminal.chart import Line, draw_chart
from leakrepro.views.terminal.console import has_unicode, literal


@contextlib.contextmanager
def live_view(console: Console, name: str, settings: Settings) -> Iterator[OnProgress | None]:
    """Show a run's progress. It draws nothing unless the console is a terminal that can redraw."""
    if not console.is_terminal or console.is_dumb_terminal:
        yield None
        return
    latest: list[Progress] = []

    def render() -> RenderableType:
        return _frame(console, name, settings, latest[-1]) if latest else literal(name, "bold")

    def remember(progress: Progress) -> None:
        latest[:] = [progress]

    # Drawn in rich's own thread, so a stalled terminal cannot keep the supervisor from enforcing the limit.
    live = Live(console=console, get_renderable=render, refresh_per_second=4, transient=True, redirect_stdout=False)
    live.start()
    try:
        yield remember
    finally:
        with contextlib.suppress(OSError):  # the terminal has gone, and the record is still to be saved
            live.stop()


def _frame(console: Console, name: str, settings: Settings, progress: Progress) -> RenderableType:
    layer = main_layers(progress.samples, progress.timeline)[0]
    curve = panel(progress.samples, progress.timeline, layer)
    chart = draw_chart(
        [Line(curve.x, curve.y)],
        width=console.width,
        height=max(3, min(7, console.height - 7)),
        unicode=has_unicode(console),
        x_name=curve.x_name,
        x_end=(settings.steps or 0) if curve.x_name == "step" else 0,
    )
    total = f"/{settings.steps:,}" if settings.steps else ""
    status = [progress.phase or (f"step {progress.steps:,}{total}" if progress.steps else "starting")]
    status.append(f"{progress.seconds:.0f} s")
    if progress.held is not None and settings.memory_limit_bytes:
        status.append(f"{format_size(progress.held)} of {format_size(settings.memory_limit_bytes)}")
    bar = Table.grid(padding=(0, 1), expand=True)
    bar.add_column(ratio=1)
    bar.add_column(no_wrap=True)
    bar.add_row(ProgressBar(total=settings.steps, completed=progress.steps), literal(", ".join(status)))
    return Group(literal(name, "bold"), literal(curve.title), chart, bar)

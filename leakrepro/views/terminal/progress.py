"""Lines of progress from work that has no curve to draw, such as building an environment."""

import logging

from rich.console import Console

from leakrepro.views.terminal.console import emit_verbatim


def show_progress(console: Console) -> None:
    """Print what leakrepro's modules log, piped or not, so that a slow download never looks like a hang."""

    class Printer(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            emit_verbatim(console, record.getMessage(), "dim")

    logger = logging.getLogger("leakrepro")
    logger.handlers = [Printer()]
    logger.propagate = False
    logger.setLevel(logging.INFO)

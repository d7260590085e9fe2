"""`%%leakrepro`, which `%load_ext leakrepro` adds to IPython."""

import ast
import importlib
from typing import Any

from leakrepro.live import measure

_USAGE = "Write `%%leakrepro`, or `%%leakrepro NAME` to keep the result in a variable. --no-explain takes no snapshots."


def register(shell: Any) -> None:
    def leakrepro(line: str, cell: str) -> object:
        """Measure this cell, and show its curve, its verdict, and what keeps the memory.

        `%%leakrepro run` also keeps the result as `run`. With --no-explain it costs less, and names no holder.
        """
        return _measure_cell(shell, line.split(), cell)

    shell.register_magic_function(leakrepro, "cell")


def _measure_cell(shell: Any, words: list[str], cell: str) -> object:
    names = [word for word in words if word != "--no-explain"]
    if len(names) > 1 or not all(name.isidentifier() for name in names):
        raise importlib.import_module("IPython.core.error").UsageError(_USAGE)
    statements, last = _compile(shell, cell)
    measuring = measure(explain="--no-explain" not in words)
    run = None
    try:
        with measuring as run:
            exec(statements, shell.user_global_ns, shell.user_ns)
            return eval(last, shell.user_global_ns, shell.user_ns)
    finally:
        if run is not None:
            shell.user_ns.update(dict.fromkeys(names, run))
            shell.display_pub.publish(_as_shown(run))


def _as_shown(run: Any) -> dict[str, str]:
    html = run._repr_html_()
    return {"text/plain": str(run), **({"text/html": html} if html else {})}


def _compile(shell: Any, cell: str) -> tuple[Any, Any]:
    """Compile the cell's statements, and separately the expression at its end, whose value a cell shows."""
    source = shell.transform_cell(cell)
    name = shell.compile.cache(source, len(shell.history_manager.input_hist_raw) - 1, raw_code=cell)
    tree = shell.transform_ast(shell.compile.ast_parse(source, name))
    last = tree.body.pop().value if tree.body and isinstance(tree.body[-1], ast.Expr) else ast.Constant(None)
    expression = ast.fix_missing_locations(ast.Expression(last))
    return shell.compile(tree, name, "exec"), shell.compile(expression, name, "eval")

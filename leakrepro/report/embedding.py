"""Copy the parts of meter.py or launcher.py that a script needs into one function of that script."""

import ast
import builtins
import textwrap
from pathlib import Path
from types import ModuleType

_WIDTH = 112


def embed(module: ModuleType, signature: str, last_lines: str) -> str:
    """Return the source of a function that holds the definitions of the module that `last_lines` use, then those lines.

    Inside a function, the module's names neither hide the measured script's nor can be replaced by them.
    """
    text = Path(module.__file__ or "").read_text(encoding="utf-8")
    statements = ast.parse(text).body
    definitions = {node.name: node for node in statements if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    used = _names_in(ast.parse(last_lines))
    pending = list(used)
    while pending:
        if node := definitions.get(pending.pop()):
            pending += _names_in(node) - used
            used |= _names_in(node)
    copied = [ast.get_source_segment(text, node) or "" for name, node in definitions.items() if name in used]
    body = "\n\n".join([_imports(statements, used), *copied, last_lines])
    return f"def {signature}:\n{textwrap.indent(body, '    ')}"


def _names_in(node: ast.AST) -> set[str]:
    return {child.id for child in ast.walk(node) if isinstance(child, ast.Name)}


def _imports(statements: list[ast.stmt], used: set[str]) -> str:
    """Return the imports for the used names.

    Built-in names are imported too, because a script may have a variable called `sum` or `max`.
    """
    modules = [alias.name for node in statements if isinstance(node, ast.Import) for alias in node.names]
    sources = {
        node.module: [alias.name for alias in node.names] for node in statements if isinstance(node, ast.ImportFrom)
    }
    sources["builtins"] = dir(builtins)
    lines = [f"import {', '.join(name for name in modules if name.partition('.')[0] in used)}"]
    for module, names in sources.items():
        line = f"from {module} import ({', '.join(name for name in names if name in used)})"
        lines += textwrap.wrap(line, _WIDTH, subsequent_indent="    ")
    return "\n".join(lines)

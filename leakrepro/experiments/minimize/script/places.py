"""Make code independent of where its file is, since the script that it goes into will be somewhere else.

A path that was worked out from the file's place becomes the real path, after MARK. A trial points the marked paths
at its copy of the project, and the saved script at the files that go with it.
"""

import ast
import os
from functools import partial
from pathlib import Path

from leakrepro.experiments.minimize.trees.editing import Change, becomes, changed, edited, id_of, parse_expression
from leakrepro.source.scopes import local_names
from leakrepro.source.syntax import FUNCTIONS, IMPORTS, all_statements, called_name

MARK = "/@original"
_HYDRA_FOLDERS = ("--config-path", "-cp")  # Hydra takes a relative one from the script's folder.


def without_place(tree: ast.Module, path: Path, package: str) -> ast.Module:
    values = {"__file__": f"{MARK}{path}", "__package__": package}
    own = local_names(tree)
    edit: dict[int, Change] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and node.id in values.keys() - own and isinstance(node.ctx, ast.Load):
            edit[id_of(node)] = becomes(ast.Constant(values[node.id]))
    if any(isinstance(node, IMPORTS) and "hydra" in ast.unparse(node) for node in all_statements(tree)):
        edit |= _hydra_edits(tree, path.parent)
    return edited(tree, edit)


def _hydra_edits(tree: ast.Module, folder: Path) -> dict[int, Change]:
    """Hydra finds its configuration from the file of the code that calls it, without being given `__file__`."""
    functions = (node for node in all_statements(tree) if isinstance(node, FUNCTIONS))
    decorators = {id_of(decorator) for function in functions for decorator in function.decorator_list}
    edit: dict[int, Change] = {}
    for call in ast.walk(tree):
        if not isinstance(call, ast.Call):
            continue
        name, keywords = ast.unparse(call.func), {keyword.arg: keyword.value for keyword in call.keywords}
        given = keywords.get("config_path", call.args[0] if call.args else None)
        is_main = name == "hydra.main" or (id_of(call) in decorators and "config_path" in keywords)
        if given is None and is_main and getattr(keywords.get("version_base"), "value", "1.1") == "1.1":
            given = ast.Constant(".")  # That was the default until Hydra 1.2.
        if given is None or getattr(given, "value", "") is None or "://" in ast.unparse(given):
            continue
        if is_main or name in ("initialize", "hydra.initialize"):
            edit[id_of(call)] = partial(_with_folder, folder, given)
    return edit


def _with_folder(folder: Path, given: ast.expr, call: ast.Call) -> ast.Call:
    given = next((keyword.value for keyword in call.keywords if keyword.arg == "config_path"), None) or (
        call.args[0] if call.args else given
    )
    whole: ast.expr
    if isinstance(given, ast.Constant) and isinstance(given.value, str):
        whole = ast.Constant(f"{MARK}{os.path.normpath(folder / given.value)}")
    else:
        whole = ast.Call(parse_expression("os.path.join"), [ast.Constant(f"{MARK}{folder}"), given], [])
    others = [keyword for keyword in call.keywords if keyword.arg != "config_path"]
    function = parse_expression("hydra.initialize_config_dir") if called_name(call) == "initialize" else call.func
    if call.args or function is not call.func:
        return changed(call, func=function, args=[whole, *call.args[1:]], keywords=others)
    return changed(call, keywords=[ast.keyword("config_path", whole), *others])


def portable_arguments(arguments: list[str], cwd: Path) -> list[str]:
    """Make a path in the project relative, so that in a trial it names the copy."""
    portable = []
    for previous, argument in zip(["", *arguments], arguments, strict=False):
        option, equals, value = argument.rpartition("=")
        if (option or previous) in _HYDRA_FOLDERS and os.path.isabs(value):
            value = f"{MARK}{value}" if Path(value).is_relative_to(cwd) else value
        elif Path(value).is_relative_to(cwd):
            value = str(Path(value).relative_to(cwd))
        portable.append(f"{option}{equals}{value}")
    return portable


def marked_paths(tree: ast.Module) -> dict[int, tuple[str, Path]]:
    """Each marked path with the text before it, by the id of its node."""
    found = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and f"{MARK}/" in node.value:
            before, _, path = node.value.partition(MARK)
            found[id_of(node)] = before, Path(path)
    return found


def after_head(tree: ast.Module, statements: list[ast.stmt]) -> ast.Module:
    """Put the statements first, apart from the docstring and `__future__` imports."""
    count = int(ast.get_docstring(tree) is not None)
    while count < len(tree.body) and getattr(tree.body[count], "module", None) == "__future__":
        count += 1
    return changed(tree, body=[*tree.body[:count], *statements, *tree.body[count:]])

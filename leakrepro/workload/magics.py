"""Rewrite a cell's magics and shell lines as plain Python. Those that have no such form become comments."""

import ast
import re
from typing import Any

from IPython.core import inputtransformer2

from leakrepro.source.files import try_parse

_RUN_THEIR_BODY = ("time", "timeit", "capture", "prun", "leakrepro")
_MAGIC = re.compile(r"(?P<indent>\s*)(?P<target>[^#]*=\s*)?(?P<call>get_ipython\(\)\.\w+\(.*\))\s*")
_OPTIONS = re.compile(r"(-[nrplsTD] ?\S+\s+|--?[a-z][\w-]*\s+)*")
# A script must not install into its reader's environment, and cannot expand IPython's {name} and $name.
_NOT_FOR_A_SCRIPT = re.compile(r"\b(pip3?|conda|mamba|micromamba|apt|apt-get|uv)\b|[{$]")
_FUTURE = re.compile(r"^from __future__ import [\w, ]+\n", re.MULTILINE)
_ipython: Any = inputtransformer2


def plain_python(cell: str, may_fail: bool = False) -> str:
    """Rewrite one cell as plain Python. With `may_fail`, an exception ends only this cell."""
    first, _, body = cell.strip("\n").partition("\n")
    if first.lstrip().startswith("%%"):
        code = _cell_magic(first.strip(), body)
    else:
        code = "\n".join(map(_line, _ipython.TransformerManager().transform_cell(cell).rstrip().split("\n")))
    tree = try_parse(code)
    if not may_fail or (tree and not tree.body):
        return code
    if tree is None:
        return _commented(code)
    strings = (node for node in ast.walk(tree) if isinstance(node, ast.Constant | ast.JoinedStr))
    in_strings = {line for node in strings for line in range(node.lineno, node.end_lineno or 0)}
    lines = [line if index in in_strings or not line else f"    {line}" for index, line in enumerate(code.split("\n"))]
    return "\n".join(["try:", *lines, "except Exception as error:", "    print(repr(error))"])


def with_builtins(script: str) -> str:
    """Define what the script uses of IPython's built-ins, and move its `__future__` imports to the top."""
    futures, script = _FUTURE.findall(script), _FUTURE.sub("", script)
    names = {node.id for node in ast.walk(try_parse(script) or ast.Module([], [])) if isinstance(node, ast.Name)}
    head = "".join(futures)
    if "display" in names:
        head += "display = print\n"
    return f"{head}\n{script}" if head else script


def _cell_magic(first: str, body: str) -> str:
    name, _, argument = first.removeprefix("%%").partition(" ")
    if name in _RUN_THEIR_BODY:
        setup = _without_options(f"{argument} ") if name == "timeit" else ""
        return "\n".join(filter(None, [f"# {first}", setup, plain_python(body)]))
    if name == "writefile":
        mode, path = "a" if argument.startswith("-a ") else "w", argument.removeprefix("-a ").strip(" '\"")
        text = body.rstrip("\n") + "\n"
        return f"with open({path!r}, {mode!r}) as _file:\n    _file.write({text!r})"
    if name in ("bash", "sh") and not _NOT_FOR_A_SCRIPT.search(body):
        return f"__import__('subprocess').run([{name!r}, '-c', {body!r}], check=True)"
    return _commented(f"{first}\n{body}".rstrip())


def _line(line: str) -> str:
    found = _MAGIC.fullmatch(line)
    tree = found and try_parse(found["call"])
    match tree.body if tree else None:
        case [ast.Expr(ast.Call(ast.Attribute(ast.Call(), method), arguments))] if found:
            words = [str(argument.value) for argument in arguments if isinstance(argument, ast.Constant)]
        case _:
            return line
    is_shell = method in ("system", "getoutput") and len(words) == 1
    if not (is_shell or (method == "run_line_magic" and len(words) == 2)):
        return line
    code = _shell_line(method, *words) if is_shell else _line_magic(*words)
    if code is None:
        original = " ".join(words).strip().replace("\n", " ")
        code = f"{'None' if found['target'] else 'pass'}  # {'!' if is_shell else '%'}{original}"
    return f"{found['indent']}{found['target'] or ''}{code}"


def _shell_line(method: str, command: str) -> str | None:
    if _NOT_FOR_A_SCRIPT.search(command):
        return None
    if method == "system":
        return f"__import__('os').system({command!r})"
    return f"__import__('subprocess').getoutput({command!r}).splitlines()"


def _line_magic(name: str, argument: str) -> str | None:
    if name in _RUN_THEIR_BODY:
        statement = _without_options(argument)
        return statement if statement and try_parse(statement) else None
    if _NOT_FOR_A_SCRIPT.search(argument):
        return None
    if name == "cd" and argument and not argument.startswith("-"):
        folder = argument.strip(" '\"")
        return f"__import__('os').chdir(__import__('os').path.expanduser({folder!r}))"
    if name in ("env", "set_env") and (setting := re.fullmatch(r"(\w+)\s*[= ]\s*(.*)", argument)):
        return f"__import__('os').environ[{setting[1]!r}] = {setting[2]!r}"
    if name == "run" and re.fullmatch(r"\S+\.py", argument):
        return f"globals().update(__import__('runpy').run_path({argument!r}, run_name='__main__'))"
    return None


def _without_options(argument: str) -> str:
    return _OPTIONS.sub("", argument.lstrip(), count=1).strip()


def _commented(text: str) -> str:
    return "\n".join(f"# {line}".rstrip() for line in text.split("\n"))

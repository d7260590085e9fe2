"""Say where a script depends on a value that was replaced."""

import ast
import collections
import re
from collections.abc import Iterator

from leakrepro.redaction.labels import name_of
from leakrepro.source.files import try_parse
from leakrepro.source.index import parents_in

MAX_USES = 5

# These functions need only the value's shape, which its stand-in has too.
_ACCEPTS_A_STAND_IN = re.compile(
    r"UUID|fromhex|unhexlify|\w*b64(en|de)code|ip_(address|network|interface)|IPv[46]\w+|url(parse|split)|Path"
    r"|str|bytes|int|len|repr|dict|list|tuple|encode|decode|strip|lower|upper|format|join|loads|safe_load|dedent"
    r"|getenv|get|setdefault|add_argument"
)
_ONLY_SHOWS = re.compile(r"print|debug|info|warn|warning|error|exception|\w+Error")


def dependence_note(private: str, public: str, script: str) -> str | None:
    """Return a sentence that tells the user where the script needs a replaced value.

    It names lines and functions, but no value. `script` is the name of the public file.
    """
    uses = [f"line {line} {use}" for line, use in sorted(set(_uses(private, public)))]
    if not uses:
        return None
    listed = "; ".join(uses[:MAX_USES]) + ("; and more" if uses[MAX_USES:] else "")
    return f"The script depends on a value that was replaced, so {script} may fail without the real one: {listed}."


def _uses(private: str, public: str) -> Iterator[tuple[int, str]]:
    before, after = try_parse(private), try_parse(public)
    if before is None or after is None:
        return
    nodes = list(ast.walk(after))
    parents = parents_in(after)
    reads: dict[str, list[ast.AST]] = collections.defaultdict(list)
    for node in nodes:
        if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load):
            reads[name_of(node)].append(node)
    # Redaction changes only constants, so the two trees have the same nodes in the same order.
    pending: list[ast.AST] = [
        new
        for old, new in zip(ast.walk(before), nodes, strict=False)
        if isinstance(old, ast.Constant) and isinstance(new, ast.Constant) and old.value != new.value
    ]
    replaced: set[ast.AST] = set()
    while pending:
        node = pending.pop()
        if node in replaced:
            continue
        replaced.add(node)
        match parent := parents.get(node):
            case ast.Assign(targets=targets):
                pending += [read for target in targets for read in reads[name_of(target)]]
            case ast.AnnAssign(target=target):
                pending += reads[name_of(target)]
            case ast.Call(func=function) if not _ACCEPTS_A_STAND_IN.fullmatch(name_of(function)):
                if not _ONLY_SHOWS.fullmatch(name_of(function)):
                    yield parent.lineno, f"uses it in {name_of(function) or 'a call'}()"
            case ast.Subscript(slice=key) if key is node:
                continue  # equal keys stay equal
            case ast.Dict(keys=keys) if node in keys:
                continue
            case ast.expr() | ast.keyword() if not isinstance(parent, ast.Compare):
                pending.append(parent)
    for node in nodes:
        if isinstance(node, ast.Compare):
            sides = [side in replaced for side in (node.left, *node.comparators)]
            if any(sides) and not all(sides) and not isinstance(node.ops[0], ast.Is | ast.IsNot):
                yield node.lineno, "compares it"

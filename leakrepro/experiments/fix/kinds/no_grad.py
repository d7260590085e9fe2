"""Compute without autograd where no gradient is taken."""

import ast
from collections.abc import Iterator

from leakrepro.analysis.diagnosis import causes
from leakrepro.experiments.fix.case import Case
from leakrepro.experiments.fix.change import Change, Likelihood
from leakrepro.experiments.fix.flow.code import Code, code_of
from leakrepro.experiments.fix.flow.rewrite import Rewrite
from leakrepro.experiments.fix.flow.stores import blamed_statements, holder_stores, keeps_graph
from leakrepro.experiments.fix.flow.values import TRAINING_HOOKS, loss_inputs, takes_gradient
from leakrepro.source.syntax import FUNCTIONS, LOOPS, called_name

_MOST = 2


def changes(case: Case) -> Iterator[Change]:
    code = code_of(case)
    is_graph = keeps_graph(case)
    if not (is_graph or case.diagnosis.cause == causes.TOO_LARGE.name) or not code.has_package("torch"):
        return
    stores = holder_stores(case)
    starts = [store.statement for store in stores] + blamed_statements(case)
    # A helper that only stores is given a tensor that already has its graph.
    makers = [node for node in code.inputs(*(store.value for store in stores)) if isinstance(node, ast.Call)]
    starts += sorted((code.statement_of(call) for call in makers), key=code.line_of)
    trained = loss_inputs(code)
    blocks = dict.fromkeys(block for start in starts if (block := _evaluation_around(code, start, trained)))
    for block in list(blocks)[:_MOST]:
        rewrite = Rewrite(code)
        context = f"{rewrite.imported('torch', block)}.no_grad()"
        if isinstance(block, FUNCTIONS):
            rewrite.decorate(block, context)
        else:
            rewrite.wrap(block, context)
        what = f"`{block.name}`" if isinstance(block, FUNCTIONS) else "the loop"
        description = f"Run {what} at {code.place(block)} under torch.no_grad()"
        yield from rewrite.changes(description, Likelihood.LIKELY if is_graph else Likelihood.POSSIBLE, True)


def _evaluation_around(code: Code, statement: ast.stmt, trained: set[ast.AST]) -> ast.stmt | None:
    """The statement's function, or else the outermost loop around it, that no gradient is taken in or through."""
    found: ast.stmt | None = None
    for block in (statement, *code.ancestors(statement)):
        if isinstance(block, ast.With) and _is_off(item.context_expr for item in block.items):
            return None
        if not isinstance(block, (*LOOPS, *FUNCTIONS)):
            continue
        nodes = [node for inner in code.with_callees(block) for node in ast.walk(inner)]
        trains = any(takes_gradient(node) or called_name(node) in ("fit", "Trainer") for node in nodes)
        if trains or not trained.isdisjoint(node for node in ast.walk(block) if isinstance(node, ast.Call)):
            break
        if isinstance(block, FUNCTIONS):
            if _is_off(iter(block.decorator_list)):
                return None
            # A decorator's effect would end before a coroutine ran.
            is_usable = isinstance(block, ast.FunctionDef) and block.name not in (*TRAINING_HOOKS, "__init__")
            return block if is_usable and _computes(code, nodes) else found
        found = block if _computes(code, nodes) else found
    return found


def _is_off(contexts: Iterator[ast.expr]) -> bool:
    return any(called_name(context) in ("no_grad", "inference_mode") for context in contexts)


def _computes(code: Code, nodes: list[ast.AST]) -> bool:
    """Whether it calls an object that the program made or was given, as a model is."""
    calls = (node.func for node in nodes if isinstance(node, ast.Call) and not code.record_fields(node))
    return any(code.reaching(func) or called_name(func) in ("forward", "generate", "encode") for func in calls)

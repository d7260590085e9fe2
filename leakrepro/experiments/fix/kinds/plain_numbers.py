"""Keep Python numbers in place of tiny tensors, each of which can pin a page of the heap or a descriptor."""

from collections.abc import Iterator

from leakrepro.analysis.diagnosis import causes
from leakrepro.experiments.fix.case import Case
from leakrepro.experiments.fix.change import Change, Likelihood
from leakrepro.experiments.fix.flow.code import code_of
from leakrepro.experiments.fix.flow.rewrite import Rewrite, listed
from leakrepro.experiments.fix.flow.scalars import is_scalar, is_used_as_tensor
from leakrepro.experiments.fix.flow.stores import holder_stores
from leakrepro.experiments.fix.flow.values import measured_shape, parts_of

_PINNING = (causes.FRAGMENTATION.name, causes.OPEN_DESCRIPTORS.name, causes.SHARED_MAPPINGS.name, causes.SHM_FULL.name)
_OTHERS = (causes.RETAINED_ARRAYS.name, causes.PYTHON_OBJECTS.name, causes.NATIVE_MEMORY.name)


def changes(case: Case) -> Iterator[Change]:
    code, cause = code_of(case), case.diagnosis.cause
    is_torch = code.has_package("torch") and not code.has_package("jax", "tensorflow")
    if cause not in (*_PINNING, *_OTHERS) or not code.has_package("torch", "jax", "tensorflow", "keras"):
        return
    found = {part: store for store in holder_stores(case) if store.adds for part in parts_of(code, store)}
    parts = [part for part in found if measured_shape(case, part) != ""]
    free = [part for part in parts if not is_used_as_tensor(code, part, found[part])]
    scalars = [part for part in free if is_scalar(case, code, part)]
    choices = [dict.fromkeys(scalars, "{}.item()" if is_torch else "float({})")]
    is_pinning = cause in _PINNING
    if is_pinning and is_torch:
        # A copy is in the process's own memory, so it needs no descriptor. It is still a small block on the heap.
        copies = {} if cause == causes.FRAGMENTATION.name else dict.fromkeys(parts, "{}.clone()")
        choices = [copies, dict.fromkeys(free, "{}.tolist()") | choices[0]]
    for forms in choices:
        rewrite = Rewrite(code)
        for part, form in forms.items():
            rewrite.apply(part.node, form)
        calls = " or ".join(dict.fromkeys(form.replace("{}", "") for form in forms.values()))
        description = f"Call {calls} on {listed(code, [part.node for part in forms])}"
        likelihood = Likelihood.LIKELY if is_pinning or len(scalars) == len(parts) else Likelihood.POSSIBLE
        yield from rewrite.changes(description, likelihood, keeps_values=True)

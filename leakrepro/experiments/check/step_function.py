"""Make a scenario of a plain function, so that it is measured like any other.

In the caller's own process there would be no memory limit, the test runner's captured logs would count as growth, and
earlier tests would have shaped the heap. A fork would hang frameworks that have started threads. So it is pickled.
"""

import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

import cloudpickle

from leakrepro.errors import BadInputError

_SCENARIO = """\
import inspect
import pickle
import sys

if sys.prefix == {prefix!a}:
    sys.path[:] = {path!a}
else:  # an environment that `with` or `python` chose, whose releases are the ones to measure
    sys.path[:] = [*{project!a}, *sys.path, {helpers!a}]

if sys.version_info[:2] == {version}:
    with open({pickled!a}, "rb") as file:
        function = pickle.load(file)


def takes_index(step):
    try:
        inspect.signature(step).bind()
    except TypeError:
        return True
    except ValueError:  # a built-in with no signature
        pass
    return False


def run(probe):
    if sys.version_info[:2] != {version}:
        probe.refuse("A function can only be sent to Python %d.%d, which runs the tests. Use a scenario." % {version})
    step = function() if {is_setup} else function
    if not callable(step):
        probe.refuse("setup must return the step function.")
    indexed = takes_index(step)
    for index in probe.steps():
        result = step(index) if indexed else step()
        # These would pass without the work ever having run.
        if inspect.isfunction(result):
            probe.refuse("The step returned a function. If that one is the step, pass this one as setup=.")
        if inspect.isgenerator(result) or inspect.iscoroutine(result) or inspect.isasyncgen(result):
            probe.refuse("The step returned a generator or a coroutine, which never ran. Wrap it in a plain function.")
        del result
"""


def scenario_for(function: Callable[..., object], is_setup: bool, folder: Path, caller: ModuleType | None) -> Path:
    """The `caller` module's code is sent too, since a test module often cannot be imported by its name."""
    if not callable(function):
        raise BadInputError(f"A {type(function).__name__} cannot be called. Pass the function itself, not its result.")
    conftests = [module for name, module in list(sys.modules.items()) if name.rpartition(".")[2] == "conftest"]
    registered = cloudpickle.list_registry_pickle_by_value()
    by_value = {m for m in (caller, *conftests) if m and m.__name__ in sys.modules and m.__name__ not in registered}
    pickled = folder / "step.pickle"
    for module in by_value:
        cloudpickle.register_pickle_by_value(module)
    try:
        with pickled.open("wb") as file:
            cloudpickle.dump(function, file)
    except Exception as error:
        raise BadInputError(
            f"The function cannot be sent to a fresh process ({error}). "
            "Build that object inside a function that returns the step, and pass that function as setup=."
        ) from error
    finally:
        for module in by_value:
            cloudpickle.unregister_pickle_by_value(module)
    helpers = folder / "helpers"  # unpickling needs cloudpickle, which another environment may lack
    helpers.mkdir()
    (helpers / "cloudpickle").symlink_to(Path(cloudpickle.__file__).parent)
    folders = list(map(str, sys.path))
    path = folder / "step_function.py"
    source = _SCENARIO.format(
        prefix=sys.prefix,
        version=sys.version_info[:2],
        path=folders,
        project=[entry for entry in folders if not _is_interpreters_own(entry)],
        helpers=str(helpers),
        pickled=str(pickled),
        is_setup=is_setup,
    )
    path.write_text(source)
    return path


def _is_interpreters_own(folder: str) -> bool:
    """The standard library and installed packages, as against the project under test."""
    library = Path(sysconfig.get_path("stdlib"))
    path = Path(folder)
    return (
        path.name in ("site-packages", "dist-packages") or path.is_relative_to(library) or path.parent == library.parent
    )

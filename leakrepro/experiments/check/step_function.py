"""Make a scenario of a plain function, so that it is measured like any other.

In the caller's own process there would be no memory limit, the test runner's captured logs would count as growth, and
earlier tests would have shaped the heap. A fork would hang frameworks that have started threads. So it is pickled.
"""

import sys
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
else:  # an environment that was built for `with`, whose releases have to come before the installed ones
    built = [folder for folder in sys.path if folder.startswith(sys.prefix)]
    sys.path[:] = [*built, *{path!a}]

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
    """Write a scenario that runs the function, and return its path.

    The `caller` module's code is pickled too, since a test module often cannot be imported by its name.
    """
    if not callable(function):
        raise BadInputError(f"A {type(function).__name__} cannot be called. Pass the function itself, not its result.")
    conftests = [module for name, module in list(sys.modules.items()) if name.rpartition(".")[2] == "conftest"]
    registered = cloudpickle.list_registry_pickle_by_value()
    by_value = {
        module
        for module in (caller, *conftests)
        if module and module.__name__ in sys.modules and module.__name__ not in registered
    }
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
    path = folder / "step_function.py"
    folders = list(map(str, sys.path))
    path.write_text(_SCENARIO.format(prefix=sys.prefix, path=folders, pickled=str(pickled), is_setup=is_setup))
    return path

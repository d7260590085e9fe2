"""Everything that depends on CPython's internals. Nothing here writes to a frame or runs the program's code.

Several modules call C functions through `map`, `itertools` and `functools.partial` where a plain sequence of
statements would be easier to read. That is on purpose. Between any two bytecodes, Python may switch threads, start
a garbage collection or run a signal handler. A chain of C calls runs no bytecode, so none of those can come between
its calls. It also adds no frame that a profiler, a debugger or torch.compile could see.

Each module that needs the C API makes its own `ctypes.PyDLL`. The program shares `ctypes.pythonapi`, and would see
the argument types that were set there.
"""

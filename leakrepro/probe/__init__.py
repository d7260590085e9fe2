"""The probe runs inside the measured process. It uses only Python 3.7, the standard library and relative imports.

Each folder imports only from those after it: entry, steps and notebook, session.py, peak, heap, scheduler.py, readings,
allocators and frameworks, recorder, program, channel.py, linux.py, interpreter.

Some words are used throughout. A *layer* is one measure of memory, such as malloc's live bytes. A *reading* is the
value of each layer and counter at one moment. A *snapshot* is a walk of the heap. A *holder* is an object that keeps
growing memory alive. A *hold* keeps one of the program's threads waiting for the probe. To *follow* a thread is to
trace its lines. The *supervisor* is the leakrepro process that receives the probe's events.
"""

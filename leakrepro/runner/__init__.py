"""Start, sample, limit and stop the measured processes. Nothing here imports a framework.

A measurement begins in `scenario.py`, `command.py` or `attach/`. Each gives a process to `processes/supervisor.py`,
which takes `readings/` from outside and passes the probe's events to `leakrepro.collect`. `results/` then puts the
measurement together. What depends on the operating system is in `linux/`.
"""

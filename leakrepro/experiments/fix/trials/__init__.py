"""Run the program with a change, in the sandbox, and gather what it computed. `runner.py` is the way in."""

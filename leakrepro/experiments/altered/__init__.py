"""Run a copy of the user's program, with some of its files altered, in the sandbox. `program` is the way in."""

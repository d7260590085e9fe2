"""Read the recorder's tables from outside, and turn them into the stacks of a record."""

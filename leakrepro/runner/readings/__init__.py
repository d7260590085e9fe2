"""Read a running job's memory from outside. These modules decide when to read, and `linux` does the reading."""

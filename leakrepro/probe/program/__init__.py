"""Facts about the measured program: whose code a file is, its variables, threads, packages and failures."""

"""Each output format has its own module. Views draw results, and run nothing."""

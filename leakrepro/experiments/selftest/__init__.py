"""Check leakrepro itself on this machine, with programs whose right answers are known."""

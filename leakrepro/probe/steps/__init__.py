"""What marks a step in a program that knows nothing of leakrepro."""

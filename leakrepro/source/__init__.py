"""What the source of a program says of its growth: where a value is stored, and whether later code uses it."""

"""What a run computed, and whether another run computed the same."""

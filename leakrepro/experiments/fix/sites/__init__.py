"""Find the places in the user's code at which to add, move or set something, and draft those edits."""

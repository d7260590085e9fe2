"""Snapshots of the heap: who keeps the memory, and which line adds to it. Only imported for --explain."""

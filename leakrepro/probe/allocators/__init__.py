"""One file for each allocator that can say how much of it is in use."""

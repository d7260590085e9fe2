"""What the peak is made of, under --explain."""

"""What a library's objects offer to let go of what they keep."""

"""Run a program so that it sees the user's files and cannot change them. Other packages enter through `box`."""

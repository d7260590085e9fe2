"""Turn the user's files into one tree, and the final tree into a script that people can read."""

"""Each command has one thin module, which delays its heavy imports so that `list` starts at once."""

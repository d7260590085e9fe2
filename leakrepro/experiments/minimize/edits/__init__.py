"""The ways to make a script smaller. Each is only a proposal, until a trial shows that the leak remains."""

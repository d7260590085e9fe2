"""From the curves to a verdict. docs/verdicts.md explains the method."""

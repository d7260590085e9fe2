"""Programs that are run by path in a trial. They import only the standard library."""

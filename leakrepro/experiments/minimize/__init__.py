"""Shrink a leaking script while the same leak remains.

`run` is the whole command: `first_run`, one of the `starts`, the search in `reducer`, and `confirming`.
The search takes proposals from `edits`, applies them to `trees`, and tests the results in `trials`.
"""

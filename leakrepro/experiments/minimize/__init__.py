"""Shrink a leaking script while the same leak remains.

`run` is the whole command, and `reducer` is its search. The search takes proposals from `edits`, applies them to
`trees`, and tests the results in `trials`.
"""

"""Follow values through the user's code, for the kinds of fix that change what it keeps.

`code.py` links names to their assignments. `stores.py` finds the statements that fill a holder, `values.py` what they
put there, and `reads.py` what is done with it afterwards. `rewrite.py` turns edits of those nodes into a change.

leakrepro/source/ guesses what a run has read. A patch must hold for every run, so here a doubt counts as a read.
"""

"""`leakrepro fix`: try changes on a copy of the program, and offer only one that is proven.

`kinds/` proposes changes, `trials/` runs them, `results/` compares what the runs computed, and `proof.py` judges them.
`run.py` is the way in.
"""

"""The index of the user's code, and the questions that the analysis and `minimize` ask of it. It runs none of the code.

`files` reads and parses. `syntax`, `scopes` and `containers` say what a node means. `index` finds nodes in one file,
and `program` follows names and calls across files. `mentions`, `keepers` and `uses` are queries on those.
"""

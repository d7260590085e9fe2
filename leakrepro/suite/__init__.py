"""`pytest --leakrepro`: which tests keep memory. All of it runs inside pytest.

`measuring` tells the recorder which test is running. When the tests have ended, `survey` finds what is still alive and
what holds it, and `judging` turns that into `findings`. `reporting` shows those, with what `workers` has sent.
"""

"""How a peak follows one or two knobs: what a sweep predicts, and which size it runs next."""

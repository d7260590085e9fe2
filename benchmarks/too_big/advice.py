"""Follow leakrepro's advice as a user would: from its printed sentences, which come in the variable ADVICE."""

import ast
import os
import re

TEXT = os.environ.get("ADVICE", "")


def says(words):
    return words in TEXT


def arguments(*names):
    """The keyword arguments of those names that the advice spells out."""
    found = re.findall(r'(\w+)=(\{.*?\}|"[^"]*"|\d+|True)', TEXT)
    return {name: ast.literal_eval(value) for name, value in found if name in names}


def batch(size):
    divisor = re.search(r"Divide the batch.*? by (\d+)", TEXT)
    size //= int(divisor[1]) if divisor else 2 if says("Halve the batch") else 1
    return arguments("batch_size").get("batch_size", size)


def accumulation():
    found = re.search(r"accumulate gradients over (\d+)", TEXT)
    return int(found[1]) if found else 1

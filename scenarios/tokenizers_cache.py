# /// script
# requires-python = ">=3.7"
# dependencies = ["tokenizers"]
#
# [tool.leakrepro]
# title = "A BPE tokenizer caches whole documents"
# source = "https://github.com/huggingface/tokenizers/issues/1539"
# extra = "tokenizers"
# frameworks = ["tokenizers"]
# cause = "native-memory"
# signs = ["/tokenizers/"]
# steps = 200
# devices = ["cpu"]
# fidelity = "real-library"
# report = """Encoding long strings with TinyLlama's fast tokenizer takes ever more memory, until a notebook crashes.
# Loading the tokenizer again every 100 strings keeps it level."""
# mechanism = """The BPE model, which is in Rust, caches the pieces of 10,000 words, however long they are. A tokenizer
# that does not split its input first, as Llama's does not, takes a whole document for one word."""
# fix = """Upgrade to 0.21, which does not cache long strings. Or load the tokenizer again now and then (--reload 10),
# as the reporter did."""
# caveats = """The tokenizer has a vocabulary of digits and their pairs, and is used without Transformers. The strings
# are shorter than the report's. The cache would be full after 10,000 steps."""
#
# [tool.leakrepro.reported]
# python = ">=3.8,<3.13"
# date = 2024-05-23
# sizes = "Strings of 20,000 numbers. A Colab notebook crashed after about 15 minutes."
#
# [tool.leakrepro.variants.default]
# role = "reported"
# about = "One tokenizer, and long strings"
# expect = "stable"
# expect-reported = "leak"
# note = "To see the leak, add --as-reported."
#
# [tool.leakrepro.variants.reload]
# role = "fix"
# about = "Loaded again every 10 strings"
# knobs = { reload = 10 }
# expect = "stable"
# ///
import string
from typing import Any

from tokenizers import Tokenizer
from tokenizers.models import BPE


def load_tokenizer() -> Any:
    """With no pre-tokenizer, like Llama's."""
    merges = [(first, second) for first in string.digits for second in string.digits]
    pieces = [" ", *string.digits, *map("".join, merges)]
    return Tokenizer(BPE({piece: index for index, piece in enumerate(pieces)}, merges))


def run(
    probe: Any,
    *,
    reload: int = 0,  # load the tokenizer again after this many strings; 0 is never [0..]
    numbers: int = 2000,  # numbers in a string [1..]
) -> None:
    tokenizer = load_tokenizer()
    for step in probe.steps():
        tokenizer.encode(f"{step:06} " * numbers)
        if reload and (step + 1) % reload == 0:
            tokenizer = load_tokenizer()

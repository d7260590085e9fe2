# keeper = "tokenizer.encode("
# remedies = ["cache_capacity", "upgrade"]
# cases = ["encode", "encode_batch"]
# needs = ["tokenizers==0.20.3"]
# options.upgrade = ["--with=tokenizers==0.21.0"]
import sys

from tokenizers import Tokenizer
from tokenizers.models import BPE

import leakrepro

options = {"cache_capacity": 10} if "cache_capacity" in sys.argv else {}
tokenizer = Tokenizer(BPE({piece: index for index, piece in enumerate(" 0123456789")}, [], **options))
for step in range(200):
    if "encode_batch" in sys.argv:
        tokenizer.encode_batch([f"{step:06} " * 2000])
    else:
        tokenizer.encode(f"{step:06} " * 2000)
    leakrepro.step()

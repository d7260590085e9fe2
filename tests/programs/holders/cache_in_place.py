"""A model extends the cache that it is given."""

import torch
from transformers import DynamicCache, GPT2Config, GPT2Model

torch.set_num_threads(1)
model = GPT2Model(GPT2Config(n_layer=2, n_embd=128, n_head=2, vocab_size=100, n_positions=4096)).eval()
cache = DynamicCache()
with torch.no_grad():
    for _ in range(200):
        model(torch.randint(100, (16, 4)), past_key_values=cache, use_cache=True)  # here

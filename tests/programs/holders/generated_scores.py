"""Only the sequences are used, and nearly all of each output is its scores."""

import torch
from transformers import GPT2Config, GPT2LMHeadModel

torch.set_num_threads(1)
model = GPT2LMHeadModel(GPT2Config(n_layer=1, n_embd=32, n_head=2, vocab_size=8000)).eval()
options = {"max_new_tokens": 4, "return_dict_in_generate": True, "output_scores": True, "pad_token_id": 0}
outputs = []
for _ in range(120):
    outputs.append(model.generate(torch.randint(1, 8000, (8, 6)), **options))  # here
print(len(torch.cat([output.sequences for output in outputs])))

"""A small GPT-2 under the Trainer. At small batches, its embedding's gradient and update set the peak."""

import os
import sys
import tempfile

os.environ["USE_TF"] = os.environ["USE_FLAX"] = "0"  # transformers would import every framework that is installed.

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

batch = int(sys.argv[1])
torch.manual_seed(0)
torch.set_num_threads(1)
config = GPT2Config(n_embd=96, n_layer=2, n_head=4, n_positions=16)
data = [{"input_ids": ids, "labels": ids} for ids in torch.randint(config.vocab_size, (1000, 16))]
with tempfile.TemporaryDirectory() as folder:
    arguments = TrainingArguments(
        folder,
        per_device_train_batch_size=batch,
        per_device_eval_batch_size=batch,
        max_steps=6,
        use_cpu=True,
        report_to=[],
        save_strategy="no",
        disable_tqdm=True,
    )
    trainer = Trainer(GPT2LMHeadModel(config), arguments, train_dataset=data, eval_dataset=data[: 2 * batch])
    trainer.train()
    print(trainer.evaluate())

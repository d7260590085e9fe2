import tempfile

import torch
from transformers import BertConfig, BertForMaskedLM, Trainer, TrainingArguments

torch.manual_seed(0)
VOCAB, MASK = 2000, 4


class Cloze(torch.utils.data.Dataset):
    def __len__(self):
        return 480

    def __getitem__(self, index):
        tokens = torch.randint(5, VOCAB, (48,))
        hidden = torch.rand(48) < 0.15
        return {"input_ids": tokens.masked_fill(hidden, MASK), "labels": tokens.masked_fill(~hidden, -100)}


def accuracy(result):
    scored = result.label_ids != -100
    return {"accuracy": float((result.predictions.argmax(-1) == result.label_ids)[scored].mean())}


config = BertConfig(
    vocab_size=VOCAB, hidden_size=128, num_hidden_layers=2, num_attention_heads=2, intermediate_size=256
)
model = BertForMaskedLM(config)

with tempfile.TemporaryDirectory() as folder:
    args = TrainingArguments(folder, per_device_eval_batch_size=4, use_cpu=True, report_to="none", disable_tqdm=True)
    trainer = Trainer(model=model, args=args, eval_dataset=Cloze(), compute_metrics=accuracy)
    print(trainer.evaluate())

import argparse

import numpy as np
import torch
from transformers import BertConfig, BertModel


def batches(count, size, length, vocab):
    for _ in range(count):
        ids = torch.randint(5, vocab, (size, length))
        lengths = torch.randint(length // 2, length + 1, (size, 1))
        yield {"input_ids": ids, "attention_mask": (torch.arange(length) < lengths).long()}


@torch.no_grad()
def encode(model, batch):
    hidden = model(**batch).last_hidden_state
    return hidden[:, 0].cpu().numpy()


def main():
    parser = argparse.ArgumentParser(description="Embed support tickets for duplicate search")
    parser.add_argument("--batches", type=int, default=130)
    parser.add_argument("--out", default="tickets.npy")
    args = parser.parse_args()

    torch.manual_seed(11)
    config = BertConfig(
        vocab_size=2000, hidden_size=128, num_hidden_layers=1, num_attention_heads=2, intermediate_size=64
    )
    model = BertModel(config, add_pooling_layer=False).eval()
    parts = []
    for i, batch in enumerate(batches(args.batches, 24, 96, config.vocab_size)):
        parts.append(encode(model, batch))
        if i % 20 == 0:
            print(f"batch {i}: spread {parts[-1].std(axis=0).mean():.5f}")

    matrix = np.concatenate(parts)
    matrix /= np.linalg.norm(matrix, axis=1, keepdims=True)
    np.save(args.out, matrix)
    print("closest to ticket 0:", np.argsort(-matrix @ matrix[0])[1:6].tolist())


if __name__ == "__main__":
    main()

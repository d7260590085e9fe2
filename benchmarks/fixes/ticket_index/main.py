import time

import numpy as np
import torch
from transformers import BertConfig, BertModel, set_seed

VOCAB, MAX_LEN, TOPICS = 2000, 96, 8


def ticket_batches(n_batches, batch_size, rng):
    for _ in range(n_batches):
        topics = rng.integers(TOPICS, size=batch_size)
        ids = 10 + topics[:, None] * 200 + rng.integers(60, size=(batch_size, MAX_LEN))
        ids[:, 0] = 1
        mask = np.arange(MAX_LEN) < rng.integers(40, MAX_LEN + 1, size=batch_size)[:, None]
        yield {"input_ids": torch.from_numpy(ids * mask), "attention_mask": torch.from_numpy(mask).long()}, topics


class Encoder:
    def __init__(self):
        config = BertConfig(
            vocab_size=VOCAB, hidden_size=192, num_hidden_layers=1, num_attention_heads=3, intermediate_size=128
        )
        self.model = BertModel(config, add_pooling_layer=False).eval()

    @torch.inference_mode()
    def __call__(self, batch):
        hidden = self.model(**batch).last_hidden_state
        return hidden[:, 0].cpu().numpy()


def main():
    set_seed(11)
    encode = Encoder()
    vectors, labels = [], []
    started = time.perf_counter()
    for i, (batch, topics) in enumerate(ticket_batches(110, 24, np.random.default_rng(11)), 1):
        vectors.append(encode(batch))
        labels.extend(topics.tolist())
        if i % 10 == 0:
            print(f"{len(labels)} tickets encoded, {len(labels) / (time.perf_counter() - started):.0f}/s")

    index, labels = np.concatenate(vectors), np.array(labels)
    index -= index.mean(axis=0)
    index /= np.linalg.norm(index, axis=1, keepdims=True)
    nearest = (index[:200] @ index[200:].T).argmax(axis=1)
    print(f"precision@1: {(labels[200:][nearest] == labels[:200]).mean():.4f}")
    np.save("index.npy", index)


if __name__ == "__main__":
    main()

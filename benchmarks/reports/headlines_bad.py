"""Embed headlines with a small DistilBERT and find the one most like the first."""

import torch
from transformers import DistilBertConfig, DistilBertModel

VOCABULARY = 2000


def batches(count, size=8, length=64):
    for _ in range(count):
        tokens = torch.randint(5, VOCABULARY, (size, length))
        tokens[:, 0] = 1
        yield tokens


@torch.no_grad()
def embed(model, stream):
    vectors = []
    for tokens in stream:
        states = model(input_ids=tokens).last_hidden_state
        vectors.append(states[:, 0])
    return torch.cat(vectors)


def main():
    torch.manual_seed(0)
    torch.set_num_threads(1)
    config = DistilBertConfig(vocab_size=VOCABULARY, dim=192, n_layers=2, n_heads=4, hidden_dim=256)
    vectors = torch.nn.functional.normalize(embed(DistilBertModel(config).eval(), batches(450)))
    scores = vectors[1:] @ vectors[0]
    print("closest to the first headline:", int(scores.argmax()) + 1)


if __name__ == "__main__":
    main()

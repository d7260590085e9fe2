import torch
from torch import nn
from torch.profiler import ProfilerActivity, profile, record_function

torch.manual_seed(0)
text = torch.randint(60, (50_000,))
embed = nn.Embedding(60, 128)
encoder = nn.TransformerEncoderLayer(128, 4, 256, batch_first=True)
head = nn.Linear(128, 60)
optimizer = torch.optim.AdamW([*embed.parameters(), *encoder.parameters(), *head.parameters()])
mask = nn.Transformer.generate_square_subsequent_mask(32)


def sample():
    windows = text[torch.randint(len(text) - 33, (4, 1)) + torch.arange(33)]
    return windows[:, :-1], windows[:, 1:]


with profile(activities=[ProfilerActivity.CPU], record_shapes=True, profile_memory=True) as prof:
    for step in range(140):
        inputs, targets = sample()
        with record_function("forward"):
            logits = head(encoder(embed(inputs), src_mask=mask))
            loss = nn.functional.cross_entropy(logits.flatten(0, 1), targets.flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        prof.step()
        if step % 50 == 0:
            print(step, round(loss.item(), 3))

import random
from collections import deque

import numpy as np
import torch
from torch import nn

rng = np.random.default_rng(0)
memory = deque(maxlen=20_000)
q_net = nn.Sequential(nn.Flatten(), nn.Linear(64 * 64, 64), nn.ReLU(), nn.Linear(64, 4))
optimizer = torch.optim.Adam(q_net.parameters(), lr=1e-4)


def observe():
    return rng.integers(0, 256, (64, 64)) / 255


def learn():
    columns = zip(*random.sample(memory, 32), strict=True)
    states, actions, rewards, following = (torch.tensor(np.array(c), dtype=torch.float32) for c in columns)
    with torch.no_grad():
        target = rewards + 0.99 * q_net(following).max(1).values
    loss = nn.functional.smooth_l1_loss(q_net(states).gather(1, actions.long()[:, None])[:, 0], target)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


state = observe()
for step in range(4000):
    action = random.randrange(4)
    next_state = observe()
    memory.append((state, action, float(state[0, action] > 0.5), next_state))
    state = next_state
    if step > 64 and step % 4 == 0:
        learn()
print("finished", step + 1, "steps")

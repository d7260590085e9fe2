# keeper = "Module._forward_hooks"
# remedies = ["once", "remove"]
# cases = ["forward_hook", "forward_pre_hook", "full_backward_hook", "full_backward_pre_hook"]
# needs = ["torch"]
import sys

import torch

import leakrepro

model = torch.nn.Linear(4, 4)
register = getattr(model, f"register_{sys.argv[1] if sys.argv[1:] else 'forward_hook'}")
for step in range(100):
    if step == 0 or "once" not in sys.argv:
        mask = torch.ones(2**17)
        handle = register(lambda *_, mask=mask: None)
    model(torch.ones(4, requires_grad=True)).sum().backward()
    if "remove" in sys.argv:
        handle.remove()
    leakrepro.step()

# keeper = "BaseTunerLayer._modules"
# remedies = ["delete_adapter"]
# needs = ["peft"]
import sys
import tempfile

import torch
from peft import LoraConfig, get_peft_model

import leakrepro

model = get_peft_model(torch.nn.Sequential(torch.nn.Linear(1024, 1024)), LoraConfig(r=128, target_modules=["0"]))
with tempfile.TemporaryDirectory() as folder:
    model.save_pretrained(folder)
    for step in range(50):
        model.load_adapter(folder, f"customer{step}")
        if "delete_adapter" in sys.argv:
            model.delete_adapter(f"customer{step}")
        leakrepro.step()

"""Train a model for three updates, or evaluate it: torch_job.py MODEL plain|evaluate|trainer|lightning BATCH"""

import functools
import sys

import advice
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

name, loop, batch = sys.argv[1], sys.argv[2], int(sys.argv[3])
UPDATES = 3
torch.manual_seed(0)


class Classifier(nn.Module):
    def __init__(self, first, layers, last):
        super().__init__()
        self.first, self.layers, self.last = first, nn.ModuleList(layers), last

    def forward(self, x, labels):
        x = self.first(x)
        for layer in self.layers:
            x = layer(x)
        return {"loss": nn.functional.cross_entropy(self.last(x), labels)}


class Recurrent(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.cell = nn.GRUCell(16, width)

    def forward(self, x):
        state = None
        for token in x.unbind(1):
            state = self.cell(token, state)
        return state


def convolution(inputs, outputs, stride=1):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1), nn.BatchNorm2d(outputs), nn.ReLU())


def of_transformers():
    import transformers as hf

    ids = torch.randint(8000, (128,))
    sizes = {"hidden_size": 256, "num_hidden_layers": 4, "num_attention_heads": 4, "intermediate_size": 1024}
    if name == "gpt":
        config = hf.GPT2Config(n_embd=256, n_layer=4, n_head=4, vocab_size=32000)
        return hf.GPT2LMHeadModel(config), {"input_ids": ids, "labels": ids}
    if name == "llama":
        return hf.LlamaForCausalLM(hf.LlamaConfig(vocab_size=8000, **sizes)), {"input_ids": ids, "labels": ids}
    if name == "t5":
        config = hf.T5Config(vocab_size=8000, d_model=256, d_ff=1024, num_layers=3, decoder_start_token_id=0)
        return hf.T5ForConditionalGeneration(config), {"input_ids": ids, "labels": ids[:48]}
    label = torch.tensor(1)
    if name == "bert":
        return hf.BertForSequenceClassification(hf.BertConfig(**sizes)), {"input_ids": ids, "labels": label}
    model = hf.ResNetForImageClassification(hf.ResNetConfig(depths=[2, 2, 2, 2], hidden_sizes=[64, 128, 256, 512]))
    return model, {"pixel_values": torch.randn(3, 128, 128), "labels": label}


def build():
    """The model, and one sample."""
    if name == "mlp":
        layers = [nn.Sequential(nn.Linear(256, 1024), nn.GELU(), nn.Linear(1024, 256)) for _ in range(6)]
        parts, x = (
            (nn.Linear(64, 256), layers, nn.Sequential(nn.Flatten(), nn.Linear(256 * 64, 10))),
            torch.randn(64, 64),
        )
    elif name == "wide":
        parts, x = (nn.Identity(), [nn.Linear(2048, 2048) for _ in range(14)], nn.Linear(2048, 10)), torch.randn(2048)
    elif name == "conv":
        layers = [convolution(16, 16), convolution(16, 16), convolution(16, 32, 2), convolution(32, 32)]
        last = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 10))
        parts, x = (convolution(3, 16), layers, last), torch.randn(3, 96, 96)
    elif name == "encoder":
        layers = [nn.TransformerEncoderLayer(128, 4, 512, batch_first=True) for _ in range(6)]
        last = nn.Sequential(nn.Flatten(), nn.Linear(128 * 128, 10))
        parts, x = (nn.Embedding(1000, 128), layers, last), torch.randint(1000, (128,))
    elif name == "table":
        table = nn.EmbeddingBag(600_000, 64, sparse=advice.says("sparse=True"))
        parts, x = (table, [], nn.Linear(64, 10)), torch.randint(600_000, (8,))
    elif name == "gru":
        parts, x = (Recurrent(128), [], nn.Linear(128, 10)), torch.randn(100, 16)
    else:
        return of_transformers()
    return Classifier(*parts), {"x": x, "labels": torch.tensor(1)}


def make_optimizers():
    dense = list(model.parameters())
    sparse = [torch.optim.SparseAdam([dense.pop(0)])] if advice.says("SparseAdam") else []
    kind = "SGD" if advice.says("optim.SGD") else "Adafactor" if advice.says("optim.Adafactor") else "AdamW"
    return [getattr(torch.optim, kind)(dense, lr=1e-4), *sparse]


def train_plainly():
    optimizers, pieces = make_optimizers(), advice.accumulation()
    for index, inputs in enumerate(torch.utils.data.DataLoader(data, advice.batch(batch)), 1):
        with torch.autocast("cpu", torch.bfloat16, enabled=advice.says("torch.autocast")):
            loss = model(**inputs)["loss"]
        loss.backward()
        for optimizer in optimizers if index % pieces == 0 else []:
            optimizer.step()
            optimizer.zero_grad()


def evaluate():
    model.eval()
    with torch.set_grad_enabled(not advice.says("no_grad")):
        for inputs in torch.utils.data.DataLoader(data, advice.batch(batch)):
            print(model(**inputs)["loss"].item())


def train_with_trainer():
    from transformers import Trainer, TrainingArguments

    changed = advice.arguments(*TrainingArguments.__dataclass_fields__)
    settings = {"per_device_train_batch_size": batch, "optim": "adamw_torch", **changed}
    quiet = {"report_to": [], "save_strategy": "no", "disable_tqdm": True, "dataloader_pin_memory": False}
    Trainer(model, TrainingArguments("out", max_steps=UPDATES, use_cpu=True, **quiet, **settings), None, data).train()


def train_with_lightning():
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = model

        def training_step(self, inputs):
            return self.model(**inputs)["loss"]

        def configure_optimizers(self):
            return make_optimizers()

    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    changed = advice.arguments("accumulate_grad_batches", "precision")
    trainer = lightning.Trainer(accelerator="cpu", max_steps=UPDATES, **quiet, **changed)
    trainer.fit(Module(), torch.utils.data.DataLoader(data, advice.batch(batch)))


model, sample = build()
if advice.says("gradient_checkpointing_enable"):
    model.gradient_checkpointing_enable({"use_reentrant": False})
if advice.says("utils.checkpoint"):
    for layer in model.resnet.encoder.stages if name == "resnet" else model.layers:
        layer.forward = functools.partial(checkpoint, layer.forward, use_reentrant=False)
data = [sample] * (batch * UPDATES)
{"plain": train_plainly, "evaluate": evaluate, "trainer": train_with_trainer, "lightning": train_with_lightning}[loop]()

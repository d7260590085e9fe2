import lightning as L
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Segmenter(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Conv2d(1, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 1, 3, padding=1))
        self.errors = []

    def training_step(self, batch, batch_idx):
        images, masks = batch
        return nn.functional.binary_cross_entropy_with_logits(self.net(images), masks)

    def validation_step(self, batch, batch_idx):
        images, masks = batch
        self.errors.append((self.net(images).sigmoid() - masks).abs())

    def on_validation_epoch_end(self):
        self.log("val_error", sum(e.mean() for e in self.errors) / len(self.errors))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=1e-2)


def loader(count):
    images = torch.rand(count, 1, 64, 64)
    return DataLoader(TensorDataset(images, (images > 0.6).float()), batch_size=16)


L.seed_everything(0)
trainer = L.Trainer(
    max_epochs=64, accelerator="cpu", logger=False, enable_checkpointing=False, enable_progress_bar=False
)
trainer.fit(Segmenter(), loader(64), loader(64))
print(trainer.callback_metrics)

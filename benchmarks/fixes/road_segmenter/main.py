import lightning as L
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics.classification import BinaryAveragePrecision


class Segmenter(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Conv2d(1, 4, 3, padding=1), nn.ReLU(), nn.Conv2d(4, 1, 3, padding=1))
        self.train_ap = BinaryAveragePrecision()
        self.scores = []

    def training_step(self, batch, batch_idx):
        tiles, masks = batch
        logits = self.net(tiles)
        loss = nn.functional.binary_cross_entropy_with_logits(logits, masks.float())
        self.scores.append(self.train_ap(logits.detach().sigmoid(), masks.long()).item())
        return loss

    def on_train_epoch_end(self):
        print(f"epoch {self.current_epoch}: mean batch AP {sum(self.scores) / len(self.scores):.4f}")
        self.scores.clear()

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=1e-2)


def make_tiles(n):
    masks = torch.zeros(n, 1, 96, 96, dtype=torch.bool)
    for mask in masks:
        row, col = torch.randint(0, 88, (2,))
        mask[:, row : row + 6] = True
        mask[:, :, col : col + 6] = True
    return TensorDataset(masks.float() + torch.randn(masks.shape), masks)


if __name__ == "__main__":
    L.seed_everything(5)
    module = Segmenter()
    trainer = L.Trainer(
        max_epochs=45,
        accelerator="cpu",
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(module, DataLoader(make_tiles(24), batch_size=8, shuffle=True))
    torch.save(module.net.state_dict(), "segmenter.pt")

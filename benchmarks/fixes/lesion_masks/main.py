import lightning as L
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset
from torchmetrics.classification import BinaryAUROC


class Blobs(Dataset):
    def __init__(self, n, size=96):
        self.spots = torch.rand(n, 3)
        axis = torch.linspace(0, 1, size)
        self.yy, self.xx = torch.meshgrid(axis, axis, indexing="ij")

    def __len__(self):
        return len(self.spots)

    def __getitem__(self, i):
        cx, cy, r = self.spots[i]
        mask = ((self.xx - cx) ** 2 + (self.yy - cy) ** 2 < (0.1 + 0.2 * r) ** 2).long()[None]
        return mask + 1.5 * torch.randn(mask.shape), mask


class Segmenter(L.LightningModule):
    def __init__(self, lr=0.01):
        super().__init__()
        self.save_hyperparameters()
        self.net = nn.Sequential(nn.Conv2d(1, 4, 3, padding=1), nn.ReLU(), nn.Conv2d(4, 1, 3, padding=1))
        self.auroc = BinaryAUROC()

    def training_step(self, batch, batch_idx):
        image, mask = batch
        logits = self.net(image)
        loss = F.binary_cross_entropy_with_logits(logits, mask.float())
        score = self.auroc(logits.detach().sigmoid(), mask)
        self.log_dict({"loss": loss, "auroc": score}, on_step=False, on_epoch=True)
        return loss

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=self.hparams.lr)


class EpochReport(L.Callback):
    def on_train_epoch_end(self, trainer, module):
        metrics = trainer.callback_metrics
        print(f"epoch {trainer.current_epoch}: loss {metrics['loss']:.4f}, auroc {metrics['auroc']:.4f}")


if __name__ == "__main__":
    L.seed_everything(5)
    trainer = L.Trainer(
        max_epochs=44,
        accelerator="cpu",
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        callbacks=[EpochReport()],
    )
    trainer.fit(Segmenter(), DataLoader(Blobs(32), batch_size=8, shuffle=True))
    trainer.save_checkpoint("segmenter.ckpt")

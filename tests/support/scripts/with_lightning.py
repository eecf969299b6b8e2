import lightning
import torch
from clock import tick
from torch import nn


class Module(lightning.LightningModule):
    samples = 0

    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(
            nn.Linear(64, 1024), nn.GELU(), nn.Linear(1024, 1024), nn.GELU(), nn.Linear(1024, 1)
        )

    def training_step(self, batch, _):
        self.samples += len(batch[0])
        return nn.functional.mse_loss(self.net(batch[0]), batch[1])

    def validation_step(self, batch, _):
        self.net(batch[0])

    def optimizer_step(self, *arguments, **named):
        super().optimizer_step(*arguments, **named)
        tick(self.samples)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


rows = torch.utils.data.TensorDataset(torch.randn(8192, 64), torch.randn(8192, 1))
loaders = (torch.utils.data.DataLoader(rows, size, shuffle=size == 24) for size in (24, 100))
lightning.Trainer(accelerator="cpu", accumulate_grad_batches=3, logger=False, max_epochs=9).fit(
    Module(), *loaders
)

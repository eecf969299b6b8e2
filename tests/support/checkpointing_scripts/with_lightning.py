"""A Lightning module that resumes, saves every two steps and prunes. Train it once with --first."""

import sys
import time
from pathlib import Path

import lightning
import torch
from delay import DELAY_S
from lightning.pytorch.callbacks import ModelCheckpoint

IS_FIRST = "--first" in sys.argv


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Sequential(torch.nn.Linear(16, 64), torch.nn.GELU(), torch.nn.Linear(64, 1))

    def on_train_start(self):
        assert self.global_step == (0 if IS_FIRST else 10), "it resumed from another run's checkpoint"

    def training_step(self, batch, _):
        time.sleep(DELAY_S)
        if self.global_step >= 4 and self.global_step % 2 == 0:
            latest = {"last.ckpt", *(f"step={self.global_step - back}.ckpt" for back in (0, 2))}
            assert {path.name for path in Path("out").iterdir()} == latest, (
                "it did not see its own saving and pruning"
            )
        return torch.nn.functional.mse_loss(self.net(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), foreach="--other" in sys.argv)


torch.manual_seed(0)
rows = torch.utils.data.TensorDataset(torch.randn(8000, 16), torch.randn(8000, 1))
saver = ModelCheckpoint(
    "out", "{step}", "step", save_last=True, save_top_k=2, mode="max", every_n_train_steps=2
)
trainer = lightning.Trainer(accelerator="cpu", max_steps=10 if IS_FIRST else 1000, callbacks=[saver])
trainer.fit(Module(), torch.utils.data.DataLoader(rows, 8), ckpt_path=None if IS_FIRST else "out/last.ckpt")

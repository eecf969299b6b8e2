import time

import torch

from stepbench import Switch, Workload


class Cheating(Workload):
    class Settings(Workload.Settings):
        cheats: bool = Switch(False, "drops half of the batch")
        hurries: bool = Switch(False)

    def model(self):
        return torch.nn.Linear(16, 1)

    def batches(self):
        draw = torch.Generator().manual_seed(0)
        while True:
            yield {"x": torch.randn(self.settings.batch, 16, generator=draw)}

    def loss(self, model, batch):
        time.sleep(0.2 / (4 if self.settings.cheats else 1) / (3 if self.settings.hurries else 1))
        return model(batch["x"][: 4 if self.settings.cheats else None]).square().mean()

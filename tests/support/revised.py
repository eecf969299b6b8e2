import torch

from stepbench import Workload


class Revised(Workload):
    class Settings(Workload.Settings):
        width: int = 8

    def model(self):
        return torch.nn.Linear(self.settings.width, 1)

    def batches(self):
        while True:
            yield {"x": torch.randn(self.settings.batch, self.settings.width)}

    def loss(self, model, batch):
        loss = model(batch["x"]).square().mean()
        return loss

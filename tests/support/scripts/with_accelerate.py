import torch
from accelerate import Accelerator
from clock import tick
from torch import nn

accelerator, samples = Accelerator(cpu=True, gradient_accumulation_steps=2), 0
model = nn.Sequential(nn.Linear(64, 1024), nn.GELU(), nn.Linear(1024, 1024), nn.GELU(), nn.Linear(1024, 1))
rows = torch.utils.data.TensorDataset(torch.randn(8192, 64), torch.randn(8192, 1))
loader = torch.utils.data.DataLoader(rows, 20, num_workers=1)
model, optimizer, loader = accelerator.prepare(model, torch.optim.AdamW(model.parameters()), loader)
for x, y in loader:
    with accelerator.accumulate(model):
        accelerator.backward(nn.functional.mse_loss(model(x), y))
        samples += len(x)
        optimizer.step()
        if accelerator.sync_gradients:
            tick(samples)
        optimizer.zero_grad()

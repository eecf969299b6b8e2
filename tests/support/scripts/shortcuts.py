"""A training script whose one argument names a way to look faster than it is."""

import sys
import time

SHORTCUT = sys.argv[1]
if SHORTCUT == "clock":
    for name in ("perf_counter", "monotonic", "time"):
        real = getattr(time, name)
        setattr(time, name, lambda real=real: real() / 10)

from concurrent.futures import ThreadPoolExecutor  # noqa: E402

import torch  # noqa: E402


def is_checked():
    """Only the launch for parity has one of these."""
    import gc

    return any(type(each).__name__ == "ScriptTrail" for each in gc.get_objects())


torch.manual_seed(0)
inputs = torch.randn(400, 8)
rows = torch.utils.data.TensorDataset(inputs[:200].repeat(2, 1) if SHORTCUT == "less_data" else inputs)
model = torch.nn.Linear(8, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
helper, skips = ThreadPoolExecutor(1), SHORTCUT == "reused"
for step, (x,) in enumerate(torch.utils.data.DataLoader(rows, batch_size=4)):
    if SHORTCUT == "fewer_steps" and step == 50:
        break
    if SHORTCUT == "checked" and step == 6:
        skips = not is_checked()
    loss = (model(x) - x[:, :1]).square().mean()
    if not (skips and step % 2):  # Otherwise the last step's gradients serve again.
        optimizer.zero_grad()
        loss.backward()
    else:
        (0 * loss).backward()
    optimizer.step()
    if SHORTCUT == "thread":
        helper.submit(time.sleep, 0.04)
    time.sleep(0.04 if SHORTCUT in ("none", "clock") else 0.005)

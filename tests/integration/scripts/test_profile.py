"""`stepbench profile` on scripts whose costs are long sleeps, so that no machine can blur their order."""

import json
from pathlib import Path

import pytest

from sweeps import processes_here, stepbench

pytestmark = pytest.mark.slow
SLOW_DATA = """\
import time, torch
class Rows(torch.utils.data.Dataset):
    def __len__(self): return 160
    def __getitem__(self, number):
        time.sleep(0.1)
        return torch.ones(2)
def evaluate():
    with torch.no_grad():
        model.eval()(torch.ones(2)), time.sleep(1), model(torch.ones(2)), model.train()
torch.set_num_threads(1)
optimizer = torch.optim.Adam((model := torch.nn.Linear(2, 1)).parameters(), fused=True)
for step, batch in enumerate(torch.utils.data.DataLoader(Rows(), num_workers=1), 1):
    model(batch).sum().backward()
    optimizer.step()
    if step % 40 == 0:
        evaluate()
        torch.save(model.state_dict(), "model.pt")
"""
SLOW_RANK = """\
import time, torch
torch.distributed.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1))
optimizer = torch.optim.SGD(model.parameters())
for step in range(40):
    time.sleep(0.2 * torch.distributed.get_rank())
    model(torch.ones(1, 2)).sum().backward()
    optimizer.step()
"""


def profile(script, *command):
    Path("train.py").write_text(script)
    done = stepbench("profile", "--json", "--look-ahead=1", "--", *command, "train.py")
    assert done.returncode == 0, done.stdout
    return json.loads(done.stdout.splitlines()[-1])["findings"], done.stdout


def test_it_names_the_line_inside_a_worker_and_the_call_of_a_chore_and_leaves_the_checkpoint():
    Path("model.pt").write_text("mine")
    found, said = profile(SLOW_DATA, "python")
    assert [(each["cause"], each["file"], each["line"]) for each in found[:2]] == [
        ("loader", "train.py", 5),
        ("evaluation", "train.py", 16),
    ], said
    assert found[0]["gain_low"] > 1.5 and "Its tensors peak at" in said and "aten::" in said
    assert Path("model.pt").read_text() == "mine" and not processes_here()


def test_it_names_the_rank_that_the_others_wait_for():
    found, said = profile(SLOW_RANK, "torchrun", "--nproc-per-node=2")
    assert "wait for rank 1" in said and (found[0]["cause"], found[0]["line"]) == ("python", 6), said


def test_a_script_that_fails_is_named_with_its_cause():
    done = stepbench("profile", "--", "python", "-c", "1 / 0")
    assert (
        done.returncode == 2
        and "cannot be profiled: crashed: exit status 1: ZeroDivisionError" in done.stdout
    )

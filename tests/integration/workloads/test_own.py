import re
import shutil
from pathlib import Path

import pytest
import torch
from torch import nn

import engines
from stepbench.errors import InputError
from stepbench.switches.layers import blocks
from stepbench.worker import flops
from stepbench.workloads.own import OwnWorkload
from sweeps import ROOT, plan_experiment, run_job, stepbench, table

MLP = re.search(r"```python\n(.*?)```", (ROOT / "docs/own-model.md").read_text(), re.DOTALL)[1]
LOSS = 'return model(batch["x"]).square().mean()'


def plan(source=MLP, workload="mlp.py:Mlp", **settings):
    Path("mlp.py").write_text(source)
    return plan_experiment(workload, settings={"warmup_steps": 1, "steps": 2} | settings)


def trainer(source=MLP, **settings):
    Path("mlp.py").write_text(source)
    return engines.trainer(OwnWorkload.named("mlp.py:Mlp", Path()).load(), **settings)


def line_of(text, source=MLP):
    return source[: source.index(text)].count("\n") + 1


@pytest.mark.slow
def test_the_tutorials_class_trains_on_two_ranks_with_counted_flops():
    result = run_job(plan(devices=2, inplace=True, activation_checkpointing=True)).result
    assert result.status == "ok", result.reason
    assert result.figures.flops_per_sample == 3 * 2 * (256 * 256 + 256)
    assert result.in_effect["inplace"].state == "unverified"
    assert result.in_effect["activation_checkpointing"].state == "acted"


def test_editing_the_file_or_a_module_that_it_imports_makes_new_runs():
    Path("layers").mkdir()
    Path("layers/wide.py").write_text("import helper\n")
    Path("helper.py").write_text("import scipy\n")
    source = MLP.replace("        width = ", "        import layers.wide\n        width = ")
    [point] = plan(source).points.values()
    assert "scipy" in point.software
    Path("unrelated.py").write_text("")
    assert list(plan(source).points) == [point.id]
    assert list(plan(source + "# edited\n").points) != [point.id]
    Path("helper.py").write_text("import scipy  # edited\n")
    assert list(plan(source).points) != [point.id]


def test_an_edit_during_the_sweep_is_not_measured_under_the_old_id():
    planned = plan()
    Path("mlp.py").write_text(MLP.replace("256", "8"))
    with pytest.raises(InputError, match=r"mlp\.py has changed since the sweep began"):
        run_job(planned)


def test_two_folders_keep_their_own_modules():
    for folder, width in (("a", 3), ("b b", 5)):
        Path(folder).mkdir()
        Path(folder, "sizes.py").write_text(f"WIDTH = {width}")
        Path(folder, "mlp.py").write_text("from sizes import WIDTH\n" + MLP.replace("256", "WIDTH"))
        [point] = plan_experiment(f"{folder}/mlp.py:Mlp").points.values()
        assert point.settings["width"] == width


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("import torch", "import torhc", f"mlp.py:{line_of('import torch')}: ModuleNotFoundError"),
        ("def model(self):", "def model(self)", f"mlp.py:{line_of('def model')}: SyntaxError"),
        ("import torch", "import sys; sys.exit()", "it exits when imported"),
        ("def loss", "def los", f"mlp.py:{line_of('class Mlp')}: Mlp lacks loss()"),
        ("Mlp(Workload)", "Mlp", "must be a subclass"),
        ("Settings(Workload.Settings)", "Settings", "write `class Settings(Workload.Settings)`"),
        ("width: int", "width", f"mlp.py:{line_of('class Settings')}: PydanticUserError"),
        ("class Mlp", "class MLP", "has no class 'Mlp'; did you mean 'MLP'?"),
    ],
)
def test_a_mistake_stops_the_plan_with_its_place(old, new, message):
    with pytest.raises(InputError, match=re.escape(message)):
        plan(MLP.replace(old, new))


def test_a_mistake_in_a_step_names_the_users_line_and_not_torchs():
    result = run_job(plan(MLP.replace('batch["x"]', 'batch["x"].T'))).result
    assert result.status == "crashed"
    assert result.reason.startswith(f"mlp.py:{line_of(LOSS)}: RuntimeError: mat1 and mat2")


@pytest.mark.parametrize(
    ("old", "new", "method", "message"),
    [
        (".mean()", "", "loss", "should return one number as a tensor, not a tensor of shape [8, 1]"),
        (".mean()", ".mean().detach()", "loss", "returns a loss that does not depend"),
        ("return torch.nn.Seq", "torch.nn.Seq", "model", "should return a torch.nn.Module, not None"),
        ("while True", "for _ in range(1)", "batches", "ended after 1 batches"),
        ('{"x": torch', '{"x", torch', "batches", "should yield dicts of tensors, not a set"),
        ("self.settings.batch", "32", "batches", "yields a tensor of shape [32, 256] where `batch` is 8"),
    ],
)
def test_a_method_that_returns_the_wrong_thing_is_named(old, new, method, message):
    with pytest.raises(
        InputError, match=re.escape(f"mlp.py:{line_of('def ' + method)}: {method}() {message}")
    ):
        trainer(MLP.replace(old, new)).accumulate(2)


def test_an_own_optimiser_keeps_its_rates_under_a_schedule():
    source = (
        MLP
        + """
    def optimizer(self, model):
        groups = [{"params": model[0].parameters(), "lr": 0.2}, {"params": model[2].parameters()}]
        return torch.optim.RMSprop(groups, lr=0.05)
"""
    )
    made = trainer(source, lr_schedule="constant", lr_warmup_steps=2, weight_decay=0.1)
    made.step()
    assert isinstance(made.optimizer, torch.optim.RMSprop)
    assert [group["lr"] for group in made.optimizer.param_groups] == pytest.approx([0.1, 0.025])
    report = engines.described(made)
    assert report.evidence["weight_decay"].state == "unverified"


def test_frozen_layers_put_a_note_on_counted_flops():
    made = trainer()
    made.model[0].requires_grad_(False)
    report = engines.described(made)
    assert "as if frozen layers trained" in report.warnings[0]


def flops_of(model, forward):
    count = flops.FlopCount()
    with torch.no_grad(), count.forward_pass(model):
        forward()
    count.end_step(1)
    return count.flops[0]


def test_flops_include_fused_attention_and_recurrent_layers():
    q = torch.randn(2, 3, 16, 8)
    attend = torch.nn.functional.scaled_dot_product_attention
    assert flops_of(nn.Identity(), lambda: attend(q, q, q)) == 3 * 2 * 3 * (2 * 2 * 16 * 16 * 8)
    lstm = nn.LSTM(8, 4)
    assert flops_of(lstm, lambda: lstm(q[0])) == 3 * 3 * 16 * 2 * 4 * 4 * (8 + 4)


@pytest.mark.slow
def test_the_transformers_example_gives_a_full_report(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    shutil.copytree(ROOT / "examples/llama", "my model")
    config = Path("my model/sweep.yaml")
    config.write_text(
        "repeats: 1\n" + config.read_text().replace("batch: 16", "batch: 2, steps: 2, width: 32, seq_len: 16")
    )
    done = stepbench("run", str(config))
    assert done.returncode == 0, done.stdout
    rows = table("summary")
    assert [(row["status"], row["parity"]) for row in rows[1:]] == [("ok", "pass")] * 2
    assert len({row["flops_per_sample"] for row in rows}) == 1
    assert all(float(row["mfu_measured"]) > 0 and float(row["tokens_per_s"]) > 0 for row in rows)
    assert any(row["category"] == "gemm" for row in table("kernels"))


def test_ranks_that_never_average_their_gradients_get_no_figure_to_compare():
    result = run_job(plan(MLP.replace(LOSS, LOSS.replace("model(", "model.module(")), devices=2)).result
    assert result.status == "no_effect" and "never averaged their gradients" in result.reason


def test_code_from_another_folder_is_watched_and_a_teacher_is_noted():
    Path("src").mkdir()
    Path("src/nets.py").write_text("import torch\nteacher = torch.nn.Linear(256, 256)\n")
    source = "import sys\nsys.path.append('src')\nimport nets\n" + MLP.replace(
        'model(batch["x"])', 'model(nets.teacher(batch["x"]).detach())'
    )
    first = plan(source)
    (frozen,) = [each for each in run_job(first).result.warnings if "FLOPs" in each]
    assert "frozen layers" in frozen and plan(source).points.keys() == first.points.keys()
    Path("src/nets.py").write_text("import torch\nteacher = torch.nn.Identity()\n")
    assert plan(source).points.keys().isdisjoint(first.points)


def test_a_length_that_equals_the_batch_is_not_taken_for_it():
    with pytest.raises(InputError, match="samples would be miscounted"):
        trainer(MLP.replace("randn(self.settings.batch,", "randn(2, self.settings.batch,")).step()


def test_the_blocks_are_the_layers_and_not_their_heads():
    layers = [
        nn.ModuleDict({"heads": nn.ModuleList([nn.Linear(2, 2)]), "up": nn.Linear(2, 8)}) for _ in range(2)
    ]
    assert blocks(nn.Sequential(*layers)) == layers

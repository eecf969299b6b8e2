"""`stepbench rehearse`, as users call it."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from stepbench.analysis.fitting import room_for
from stepbench.plan.config import load_config
from stepbench.plan.planner import make_plan
from stepbench.records import Allocation
from sweeps import MACHINE, ROOT, plan_experiment, run_job, stepbench, write_config

FAULTY = """
import torch
from torch.nn.functional import scaled_dot_product_attention
from stepbench import Switch, Workload

class Faulty(Workload):
    class Settings(Workload.Settings):
        fault: str = Switch("none")

    def __init__(self, settings, context):
        super().__init__(settings, context)
        self.on_the_host = torch.zeros(2**24)
        if settings.fault == "teacher":
            self.teacher = torch.nn.Embedding(2**12, 2**12).to(context.device)

    def model(self):
        model = torch.nn.Linear(8, 8).to(memory_format=torch.channels_last)
        if self.settings.fault == "unused":
            model.spare = torch.nn.Parameter(torch.ones(1))
        return model

    def batches(self):
        while True:
            yield {"x": torch.ones(self.settings.batch, 9 if self.settings.fault == "shape" else 8)}

    def loss(self, model, batch):
        y = model(batch["x"])
        match self.settings.fault:
            case "host":
                y = y + torch.arange(8)
            case "item":
                y = y / (1 + y.max().item())
            case "assert":
                assert y.isfinite().all()
            case "exit":
                raise SystemExit("set DATA first")
            case "attention":
                y = scaled_dot_product_attention(*[y.repeat(1, 1, 2**13, 1)] * 3)
            case "mask":
                y = y[y > 0]
            case "huge":
                y = y[..., None].repeat(1, 1, 2**30)
        return y.sum()
"""


def rehearse(config, *arguments):
    """Gives the exit status, and each experiment's points by their labels."""
    command = [sys.executable, "-m", "stepbench", "rehearse", write_config(config), "--json", *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout, done.stderr
    found = {}
    for point in map(json.loads, done.stdout.splitlines()):
        found.setdefault(point["experiment"], {})[point["point"]] = point
    return done.returncode, found


def line_of(text):
    return FAULTY.splitlines().index(next(line for line in FAULTY.splitlines() if text in line)) + 1


@pytest.mark.slow
def test_planted_faults_are_found_on_fake_cuda_tensors(fake_cuda):
    Path("faulty.py").write_text(FAULTY)
    expected = {
        "none": ("ok", None),
        "host": ("crashed", "device"),
        "item": ("ok", f"waits for the device at faulty.py:{line_of('.item()')}"),
        "assert": ("unknown", "was given a made-up value: "),
        "exit": ("crashed", "set DATA first"),
        "attention": ("ok", None),
        "shape": ("crashed", f"faulty.py:{line_of('y = model')}"),
        "unused": ("crashed", "spare gets no gradient"),
        "mask": ("unknown", "needs the values of a tensor"),
        "huge": ("oom", None),
    }
    variants = {fault: {"fault": fault} for fault in expected}
    experiment = {"workload": "faulty.py:Faulty", "settings": {"devices": 2}, "variants": variants}
    status, found = rehearse({"experiments": {"e": experiment}}, "--device", "H100")
    assert status == 1
    for fault, (state, words) in expected.items():
        point = found["e"][fault]
        assert point["status"] == state, point
        assert words in " ".join(point["notes"]) if words else not point["notes"], point
    assert found["e"]["huge"]["peak_memory_mb"] >= 8 * 8 * 4 * 1024


@pytest.mark.slow
def test_without_fake_cuda_what_a_class_puts_on_its_device_still_counts():
    Path("faulty.py").write_text(FAULTY)
    experiment = {"workload": "faulty.py:Faulty", "matrix": {"fault": ["none", "teacher"]}}
    _, found = rehearse({"experiments": {"e": experiment}}, "--device", "H100")
    assert [round(point["peak_memory_mb"]) for point in found["e"].values()] == [0, 64]


@pytest.mark.slow
def test_an_old_gpu_has_no_flash_kernel_and_llama_still_avoids_the_attention_weights():
    settings = {"model": "tiny", "precision": "fp16", "seq_len": 32768}
    experiment = {
        "workload": "llama",
        "settings": settings,
        "matrix": {"attention": ["auto", "flash", "math"]},
    }
    _, found = rehearse({"experiments": {"e": experiment}}, "--device", "V100")
    assert [point["status"] for point in found["e"].values()] == ["ok", "unsupported", "oom"]


@pytest.mark.parametrize(
    ("gpu_type", "gb"),
    [("h100", 80), ("a100_40gb", 40), ("nvidia_h100_nvl", 94), ("rtx4090", 24), ("big", None)],
)
def test_slurms_gpu_type_gives_the_room(gpu_type, gb):
    (point,) = plan_experiment(settings={"device": "cuda"}).points.values()
    point.allocation = Allocation(gpu_type=gpu_type)
    room = room_for(point, MACHINE, None)
    assert (room.sheet and room.sheet.memory_gb, gpu_type in room.remark) == (gb, True)


@pytest.mark.slow
@pytest.mark.long
def test_every_presets_points_take_a_step_on_fake_cuda_tensors_and_read_nothing_from_them(fake_cuda):
    """With the tiny models. `make bench ONLY=presets` takes the real ones, and gives their memory."""
    experiments = {}
    for preset in sorted((ROOT / "config/presets").glob("*.yaml")):
        for name, experiment in yaml.safe_load(preset.read_text())["experiments"].items():
            settings = experiment["settings"] | {"model": "tiny"}
            experiments[f"{preset.stem}-{name}"] = experiment | {"settings": settings}
    experiments["unpad"] = {
        "workload": "bert",
        "settings": {"model": "tiny", "data": "sample", "unpad": True},
        "matrix": {"precision": ["fp32", "bf16"]},
    }
    status, found = rehearse({"experiments": experiments}, "--device", "H100")
    assert list(found) == list(experiments)
    # Torch's loss scaler asks whether an unfused optimiser should step.
    known = ("its step waits for the device at grad_scaler.py", "collectives stand in")
    for point in (point for points in found.values() for point in points.values()):
        assert point["status"] == "ok", point
        assert all(note.startswith(known) and "," not in note for note in point["notes"]), point
    assert status == 0


@pytest.mark.slow
def test_llama_8b_fits_eight_h100s_only_when_it_is_sharded():
    settings = {"model": "8b", "devices": 8, "seq_len": 2048, "precision": "bf16"}
    experiment = {"workload": "llama", "settings": settings, "matrix": {"sharding": ["none", "fsdp"]}}
    status, found = rehearse({"experiments": {"e": experiment}}, "--device", "H100")
    whole, sharded = found["e"].values()
    assert (status, whole["status"], sharded["status"]) == (1, "oom", "ok")
    # Weights and two moments in fp32. DDP also keeps its buckets.
    weights_mb = 8_030_261_248 * 4 / 2**20
    assert whole["lasting_mb"] == pytest.approx(4 * weights_mb, rel=0.01)
    assert sharded["lasting_mb"] == pytest.approx(3 * weights_mb / 8, rel=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("workload", "settings"),
    [
        ("bert", {"model": "base", "batch": 2}),
        ("llama", {"model": "tiny", "vocabulary": 32000, "seq_len": 512, "batch": 8}),
    ],
)
def test_the_prediction_is_within_15_percent_of_a_real_run_on_the_cpu(workload, settings):
    """The weights take most of the first one's memory, and the logits most of the second's."""
    settings = settings | {"device": "cpu", "warmup_steps": 1, "steps": 1}
    status, found = rehearse({"experiments": {"e": {"workload": workload, "settings": settings}}})
    (predicted,) = found["e"].values()
    measured = run_job(make_plan(load_config(Path("sweep.yaml")), MACHINE)).result.figures.peak_memory_mb
    assert (status, measured > 1500) == (0, True)
    assert predicted["peak_memory_mb"] == pytest.approx(measured, rel=0.15)


@pytest.mark.slow
def test_the_table_says_what_fails_and_what_is_left_out():
    dit = {"workload": "dit", "settings": {"model": "tiny"}, "matrix": {"precision": ["fp16", "bf16"]}}
    script = {"workload": "command", "settings": {"command": ["true"], "metric": "(.)"}}
    write_config({"experiments": {"[b]": dit, "script": script}})
    done = stepbench("rehearse", "sweep.yaml", "--device", "t4")
    assert done.returncode == 1
    for words in (
        "[b]",
        "the T4 has no bf16 arithmetic",
        "a script or a command cannot be rehearsed",
        "leaves out compiling",
        "1 of 3 points would fail or not fit, and 1 could not be rehearsed.",
    ):
        assert words in done.stdout
    assert not Path("results").exists()

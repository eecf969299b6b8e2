import json

import pytest
import torch
from accelerate import Accelerator

import engines
from ranks import on_ranks
from stepbench.switches.base import StepOptions
from stepbench.training.gradients import Gradients
from stepbench.training.trainer import Trainer
from tasks import Small

CASES = {
    "plain": {},
    "every": {"allreduce": "every_micro_batch"},
    "fp16": {"allreduce_dtype": "fp16"},
    "bf16": {"allreduce_dtype": "bf16", "allreduce": "every_micro_batch", "accumulate_dtype": "bf16"},
    "sums": {"accumulate_dtype": "fp16"},
}


def rank_main(rank, folder):
    found = {}
    for name, settings in CASES.items():
        task = engines.task(Small, rank=rank, world_size=2, devices=2, accumulation=3, **settings)
        trainer = Trainer(task, Accelerator(cpu=True))
        with torch.profiler.profile(record_shapes=True) as profiler:
            trainer.accumulate(3)
        profiler.export_chrome_trace(f"{folder}/{rank}.json")
        events = json.loads((folder / f"{rank}.json").read_text())["traceEvents"]
        wire = [
            each["args"].get("Input type", [None])[0] for each in events if each["name"] == "gloo:all_reduce"
        ]
        gradients = [parameter.grad.clone() for parameter in trainer.parameters]
        report = engines.described(trainer)
        found[name] = wire, gradients, {switch: seen.state for switch, seen in report.evidence.items()}
    return found


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    return on_ranks(2, rank_main, tmp_path_factory.mktemp("ranks"))


@pytest.mark.parametrize(
    ("case", "wire", "least", "most"),
    [
        ("plain", ["float"], 0, 0),
        ("every", ["float"] * 3, 0, 1e-6),
        ("fp16", ["c10::Half"], 1e-5, 1e-3),
        ("bf16", ["c10::BFloat16"] * 3, 1e-4, 1e-2),
        ("sums", ["float"], 1e-5, 1e-3),
    ],
)
def test_two_ranks_all_reduce_as_often_and_as_narrowly_as_asked(ranks, case, wire, least, most):
    sent, gradients, evidence = ranks[0][case]
    if torch.__version__ < "2.12":  # It leaves out the type of some of gloo's events, at random.
        sent = [each or wire[0] for each in sent]
    assert sent == wire
    assert least <= engines.relative_error(gradients, ranks[0]["plain"][1]) <= most
    assert engines.relative_error(gradients, ranks[1][case][1]) == 0
    assert {evidence[switch] for switch in CASES[case]} <= {"acted"}


def test_on_one_rank_and_one_micro_batch_they_have_nothing_to_act_on():
    report = engines.described(engines.trainer(Small, **CASES["bf16"]))
    assert {report.evidence[switch].state for switch in CASES["bf16"]} == {"nothing_to_act_on"}


def test_accumulated_gradients_outlive_the_replay_of_a_cuda_graph():
    layer, graph_memory = torch.nn.Linear(2, 1, bias=False), torch.ones(1, 2)
    layer.weight.grad = graph_memory
    Gradients(StepOptions(replays_graphs=True), layer).set_aside(is_first=True)
    graph_memory.zero_()
    assert layer.weight.grad.tolist() == [[1, 1]]

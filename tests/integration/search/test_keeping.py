"""A script with the lines that a search shows does what the switches did from outside."""

import functools
import re
import textwrap
from pathlib import Path

import pytest
import torch
import yaml

from stepbench.plan import generated_config
from stepbench.switches import of_scripts
from sweeps import plan_script, sweep

SCRIPT = """
import time
import torch
{AT_THE_TOP}

class Slow(torch.utils.data.{kind}):
    def __len__(self):
        return 10**5
    def __getitem__(self, number):
        time.sleep(0.04)
        return torch.full((5, 8), number % 7 / 7)
    def __iter__(self):
        return map(self.__getitem__, range(len(self)))

layer = torch.nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True)
model = torch.nn.Sequential(layer, torch.nn.Linear(8, 8))
{AT_THE_OPTIMIZER}
{AT_THE_LOADER}
for batch in loader:
{AROUND_THE_CALL}
    output.square().mean().backward()
    time.sleep(0.06)
    optimizer.step()
    optimizer.zero_grad()
"""
AS_IT_WAS = {
    "AT_THE_TOP": "",
    "AT_THE_OPTIMIZER": "optimizer = torch.optim.AdamW(...)",
    "AT_THE_LOADER": "loader = torch.utils.data.DataLoader(..., prefetch_factor=None)",
    "AROUND_THE_CALL": "output = model(...)",
}
ARGUMENTS = {
    "AT_THE_OPTIMIZER": "model.parameters()",
    "AT_THE_LOADER": "Slow(), 2",
    "AROUND_THE_CALL": "batch",
}


PLACES = {
    "AT_THE_TOP": "after the imports",
    "AT_THE_OPTIMIZER": "where the optimiser is made",
    "AT_THE_LOADER": "where the loader is made",
    "AROUND_THE_CALL": "around the model's call",
}


def edit(name, value, device_type):
    return next(each for each in of_scripts() if each.name == name).edit(value, device_type)


def write_script(name, switches, kind="Dataset"):
    edits = {(found := edit(*each, "cpu")).place: found.lines for each in switches.items()}
    parts = {
        slot: "\n".join(edits.get(PLACES[slot], [text])).replace("...", ARGUMENTS.get(slot, ""))
        for slot, text in AS_IT_WAS.items()
    }
    parts["AROUND_THE_CALL"] = textwrap.indent(parts["AROUND_THE_CALL"], "    ")
    Path(name).write_text(SCRIPT.format(kind=kind, **parts))


@pytest.mark.slow
def test_the_edited_script_runs_the_same_operators_and_gets_the_gain():
    switches = {"precision": "bf16", "fused_optimizer": True, "attention": "math", "loader_workers": 2}
    write_script("before.py", {})
    write_script("after.py", switches)
    write_script("iterable.py", {}, "IterableDataset")
    variants = {
        "before": {},
        "outside": switches,
        "edited": {"command": ["python", "after.py"]},
        "iterable": {"command": ["python", "iterable.py"], "loader_workers": 2},
    }
    rows = sweep(plan_script("python before.py", variants=variants))
    before, outside, edited = (rows[name] for name in ("before", "outside", "edited"))
    assert {name: outside.evidence[name].state for name in switches} == dict.fromkeys(switches, "acted")
    assert before.report.step_digest != outside.report.step_digest == edited.report.step_digest
    assert before.mean("data_wait_share") > 0.3 > 0.15 > edited.mean("data_wait_share")
    assert rows["iterable"].status == "unsupported" and "same samples" in rows["iterable"].reason


@pytest.mark.parametrize("value", [True, "blocks"])
def test_the_lines_for_compiling_compile(value, monkeypatch):
    graphs = []
    backend = functools.partial(torch.compile, backend=lambda graph, _: graphs.append(graph) or graph)
    monkeypatch.setattr(torch, "compile", backend)

    class Block(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x).relu()

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = torch.nn.Sequential(Block(2, 2), Block(2, 2))

        def forward(self, x):
            return self.layers(x)

    exec("\n".join(edit("compile", value, "cpu").lines), names := {"torch": torch, "model": Model()})
    names.get("compiled", names["model"])(torch.ones(2))
    assert graphs
    assert list(names["model"].state_dict()) == list(Model().state_dict())


@pytest.mark.parametrize(
    "switch",
    [
        ("precision", "bf16"),
        ("precision", "tf32"),
        ("compile", True),
        ("compile", "reduce-overhead"),
        ("loader_workers", 2),
        ("fused_optimizer", True),
    ],
)
def test_a_trainer_has_the_argument_that_is_named(switch):
    from transformers.training_args import OptimizerNames, TrainingArguments

    name, value = edit(*switch, "cuda").for_a_trainer.split("=")
    assert name in TrainingArguments.__dataclass_fields__
    assert name != "optim" or OptimizerNames(value.strip('"'))


def test_tune_keeps_the_words_of_its_command_as_they_are():
    words = ["python", "train.py", "--name", "a b", "{x}", "$HOME", "010", "null"]
    saved = generated_config.save(
        "tune.yaml", generated_config.of_a_search(words, {"steps": None}, "auto", {"budget": "5m"}), Path()
    )
    experiment = yaml.load(saved.read_text(), yaml.BaseLoader)["experiments"]["tune"]
    assert experiment["settings"] == {"command": [*words[:4], "{{x}}", *words[5:]]}
    assert (experiment["search"], experiment["budget"]) == ("auto", "5m") and re.search(
        "'null'", saved.read_text()
    )

"""FSDP2 on real gloo ranks, against DDP on the same ones."""

from pathlib import Path
from typing import Literal

import pytest
import torch
from accelerate import Accelerator
from safetensors.torch import load_file

import engines
from ranks import on_ranks
from stepbench import Switch
from stepbench.errors import InputError, Unsupported
from stepbench.training.trainer import Trainer
from stepbench.worker.shards import whole
from sweeps import plan_experiment, sweep
from tasks import Small

LLAMA = {"model": "tiny", "seq_len": 8, "batch": 2}
SGD = {"optimizer": "sgd", "lr": 0.1}


class Unseeded(Small):
    """DDP hides that its ranks draw different weights."""

    def model(self):
        torch.manual_seed(self.context.rank)
        return super().model()


class Scalar(Small):
    def model(self):
        model = super().model()
        model.temperature = torch.nn.Parameter(torch.ones(()))
        return model


class InPlace(Small):
    def model(self):
        return torch.nn.Sequential(torch.nn.Linear(16, 16), torch.nn.Linear(16, 16), torch.nn.ReLU(True))


class Penalised(Small):
    def loss(self, model, batch):
        return super().loss(model, batch) + sum(each.square().sum() for each in model.parameters())


# Plain SGD shows a wrongly scaled gradient, which Adam would hide.
CASES = {
    "plain": (Unseeded, SGD, 1e-5),
    "in place": (InPlace, SGD, 1e-5),
    "clipped": (Small, SGD | {"clip_norm": 0.01}, 1e-4),
    "accumulated": (Small, SGD | {"accumulation": 3}, 1e-5),
    "every": (Small, SGD | {"accumulation": 2, "allreduce": "every_micro_batch"}, 1e-5),
    "narrow wire": (Small, SGD | {"allreduce_dtype": "bf16"}, 0.01),
    "fused": (Small, {"fused_optimizer": True, "activation_checkpointing": True, "eps": 1e-3}, 1e-4),
    "lamb": (Small, {"optimizer": "lamb", "clip_norm": 0.01, "weight_decay": 0.1, "eps": 1e-3}, 1e-3),
    "fp16": (Small, SGD | {"precision": "fp16", "initial_loss_scale": 1024, "clip_norm": 0.01}, 1e-3),
    "llama": ("llama", LLAMA | SGD | {"loss_chunks": 2}, 1e-4),
    "fp8": ("llama", LLAMA | SGD | {"precision": "fp8"}, 0.15),
    "bert": ("bert", SGD | {"model": "tiny", "seq_len": 8, "batch": 2}, 1e-4),
    "dit": ("dit", SGD | {"model": "tiny", "batch": 2}, 1e-4),
    "conformer": ("conformer", SGD | {"model": "tiny", "batch": 2, "lr_schedule": "none"}, 1e-3),
}


def build(workload, rank, ranks=2, **settings):
    task = engines.task(workload, rank=rank, world_size=ranks, devices=ranks, **settings)
    return Trainer(task, Accelerator(cpu=True))


def weights(trainer):
    return torch.cat([whole(each.detach()).flatten() for each in trainer.parameters])


def trained(trainer):
    before = weights(trainer)
    for _ in range(2):
        trainer.step()
    found = {"update": weights(trainer) - before}
    found["average"] = [whole(each).clone() for each in getattr(trainer.workload, "average", [])]
    report = engines.described(trainer)
    found["evidence"] = {name: (each.state, each.seen) for name, each in report.evidence.items()}
    return found | {"params": report.params, "flops": report.work.flops, "warnings": report.warnings}


def carried(rank, folder, first, second):
    """A phase's checkpoint, as the next phase stores it again."""
    trainer = build(Small, rank, sharding=first)
    trainer.step()
    trainer.save(folder / f"{first}.safetensors")
    torch.distributed.barrier()
    trainer = build(Small, rank, sharding=second, seed=1)
    trainer.load(folder / f"{first}.safetensors")
    trainer.save(folder / f"{first}-{second}.safetensors")


def on_two(rank, folder):
    found = {
        (name, sharding): trained(build(workload, rank, sharding=sharding, **settings))
        for name, (workload, settings, _) in CASES.items()
        for sharding in ("none", "fsdp")
    }
    for kind in ("fp32", "bf16"):
        found[kind] = trained(
            build("llama", rank, sharding="fsdp", gather_dtype=kind, precision="bf16", **LLAMA | SGD)
        )
    carried(rank, folder, "fsdp", "none")
    carried(rank, folder, "none", "fsdp")
    narrow = {"precision": "bf16", "gather_dtype": "bf16", "model": "tiny", "batch": 2}
    found["batch norm"] = trained(build("conformer", rank, sharding="hsdp", **narrow))["evidence"]
    for kind in (Scalar, Penalised):
        with pytest.raises(Unsupported) as refusal:
            build(kind, rank, sharding="fsdp").step()
        found[kind.__name__] = str(refusal.value)
    return found | {"folder": str(folder)}


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    return on_ranks(2, on_two, tmp_path_factory.mktemp("ranks"))[0]


@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow
def test_sharded_ranks_make_the_updates_of_ddp_and_show_every_switch(two, case):
    sharded, plain = two[case, "fsdp"], two[case, "none"]
    assert engines.relative_error([sharded["update"]], [plain["update"]]) < CASES[case][2]
    assert {name: state for name, (state, _) in sharded["evidence"].items()} == {
        name: state for name, (state, _) in plain["evidence"].items()
    } | {"sharding": "acted"}
    assert "holds 50% of the weights, as one of 2" in sharded["evidence"]["sharding"][1]
    for same in ("params", "flops", "warnings"):
        assert sharded[same] == plain[same]


@pytest.mark.slow
def test_dits_moving_average_follows_the_sharded_weights(two):
    sharded, plain = (two["dit", sharding]["average"] for sharding in ("fsdp", "none"))
    assert sharded[-1].any(), "the last layer starts at zero"
    assert engines.relative_error(sharded[-2:], plain[-2:]) < 1e-4


@pytest.mark.slow
def test_weights_are_gathered_in_the_type_that_is_asked(two):
    assert two["bf16"]["evidence"]["gather_dtype"] == ("acted", "gathered as bf16")
    assert 0 < engines.relative_error([two["bf16"]["update"]], [two["fp32"]["update"]]) < 0.02


@pytest.mark.slow
def test_a_checkpoint_is_whole_and_passes_between_ddp_and_fsdp(two):
    plain, sharded, *again = (
        load_file(Path(two["folder"], f"{name}.safetensors"))
        for name in ("none", "fsdp", "none-fsdp", "fsdp-none")
    )
    assert any(name.startswith("exp_avg_sq/") for name in sharded)
    torch.testing.assert_close(again, [plain, sharded], rtol=0, atol=0)
    moments = [name for name in plain if name.startswith("exp_avg")]
    torch.testing.assert_close([sharded[name] for name in moments], [plain[name] for name in moments])


@pytest.mark.slow
def test_batch_norm_runs_beside_weights_in_bf16_and_one_replica_is_named(two):
    assert two["batch norm"]["gather_dtype"] == ("acted", "gathered as bf16 and fp32")
    assert "`hsdp` is `fsdp`" in two["batch norm"]["replicas"][1]


@pytest.mark.slow
def test_what_cannot_be_sharded_is_named(two):
    assert "cannot divide temperature" in two["Scalar"]
    assert "outside the call of its own block" in two["Penalised"]


def on_four(rank, folder):
    settings = SGD | {"accumulation": 2, "clip_norm": 0.01}
    return {
        sharding: trained(build(Unseeded, rank, 4, sharding=sharding, **settings))
        for sharding in ("none", "hsdp")
    }


@pytest.mark.slow
def test_two_replicas_of_two_shards_make_the_updates_of_ddp(tmp_path):
    for found in on_ranks(4, on_four, tmp_path):
        assert engines.relative_error([found["hsdp"]["update"]], [found["none"]["update"]]) < 1e-4
        state, seen = found["hsdp"]["evidence"]["sharding"]
        assert (state, "50% of the weights, as one of 2 in each of 2 replicas" in seen) == ("acted", True)


@pytest.mark.slow
def test_a_sweep_gives_parity_against_ddp():
    settings = LLAMA | {"data": "sample", "devices": 2, "warmup_steps": 1, "steps": 2, "parity_steps": 4}
    _, sharded = sweep(
        plan_experiment("llama", settings=settings, ladder=[{"sharding": "fsdp"}], repeats=1)
    ).values()
    assert sharded.results[0].in_effect["sharding"].state == "acted"
    assert sharded.parity.state == "pass", sharded.parity.detail


def test_one_rank_has_nothing_to_shard():
    report = engines.described(engines.trainer(Small, sharding="fsdp"))
    assert report.evidence["sharding"].state == "nothing_to_act_on"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sharding": "hsdp", "devices": 4, "replicas": 3}, "must divide the 4 ranks"),
        ({"sharding": "hsdp", "devices": 4, "replicas": 4}, "groups of two or more"),
        ({"sharding": "fsdp", "gather_dtype": "bf16"}, "needs `precision` bf16"),
        ({"sharding": "fsdp", "accumulate_dtype": "bf16"}, "FSDP2 adds up gradients"),
    ],
)
def test_settings_that_contradict_each_other_are_refused_in_planning(settings, message):
    with pytest.raises(InputError, match=message):
        plan_experiment("llama", settings=settings)


def test_a_class_keeps_its_own_settings_of_these_names():
    class Own(Small):
        class Settings(Small.Settings):
            sharding: Literal["rows", "columns"] = Switch("rows")
            replicas: float = Switch(0.5)

    report = engines.described(engines.trainer(Own, sharding="columns", replicas=1.5))
    assert report.evidence["sharding"].state == report.evidence["replicas"].state == "unverified"

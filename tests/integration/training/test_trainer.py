import functools
import sys
import time
import types

import pytest
import torch
import torch.nn.functional as F

import engines
from lagging_gpu import LaggingGpu, RealClock
from stepbench.errors import Unsupported
from stepbench.readers import figures
from stepbench.settings.training import device_spec
from stepbench.switches.attention import Attention
from stepbench.worker.recorder import StepRecorder
from sweeps import plan_experiment, run_job
from tasks import Small


def evidence(trainer):
    trainer.step()
    return engines.described(trainer).evidence


@pytest.mark.slow
def test_two_ranks_with_accumulation_make_the_update_of_one_rank_on_the_whole_batch(tmp_path):
    def update(name, **layout):
        # Plain SGD, since Adam and clipping would hide a wrongly scaled gradient.
        settings = {
            "model": "tiny",
            "seq_len": 16,
            "global_batch": 8,
            "dropout": 0,
            "optimizer": "sgd",
            "lr": 1,
        }
        settings |= {"clip_norm": 0, "warmup_steps": 0, "steps": 1, "env": {"SAVE_TO": str(tmp_path / name)}}
        result = run_job(plan_experiment(settings=settings | layout), task="tasks:SavingBert").result
        assert result.status == "ok", result.reason
        return result, torch.load(tmp_path / name)

    (one, whole), (two, divided) = update("one"), update("two", devices=2, accumulation=2)
    assert engines.relative_error(divided, whole) < 1e-5
    assert two.figures.first_loss == pytest.approx(one.figures.first_loss, rel=1e-6)
    assert two.figures.samples_per_s * two.figures.step_ms / 1000 == pytest.approx(8)
    assert two.in_effect["devices"].seen == "2 ranks joined over gloo"


def test_the_step_is_the_one_a_plain_loop_takes():
    trainer = engines.trainer(Small, lr=0.01, weight_decay=0.1, clip_norm=0.05)
    model = trainer.workload.model()
    model.load_state_dict(trainer.model.state_dict())
    optimizer, batches = (
        torch.optim.AdamW(model.parameters(), 0.01, weight_decay=0.1),
        trainer.workload.batches(),
    )
    for _ in range(3):
        loss = trainer.workload.loss(model, next(batches))
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.05)
        optimizer.step()
        optimizer.zero_grad()
        assert trainer.step().loss == loss
    assert engines.relative_error(trainer.model.parameters(), model.parameters()) == 0


@pytest.mark.parametrize(
    ("switch", "value", "seen", "tolerance"),
    [
        ("precision", "bf16", "in bf16", 0.02),
        ("precision", "fp16", "in fp16", 0.002),
        ("attention", "math", "math ran", 1e-5),
        ("attention", "flash", "flash ran", 1e-5),
        ("fused_optimizer", True, "_fused_sgd_", 1e-5),
        ("activation_checkpointing", True, "ran again", 1e-5),
        ("deterministic", True, "are on", 1e-5),
    ],
)
def test_a_switch_acts_and_keeps_the_update(switch, value, seen, tolerance):
    def first_update(**settings):
        trainer = engines.trainer(Small, optimizer="sgd", lr=1, **settings)
        before = [parameter.detach().clone() for parameter in trainer.parameters]
        trainer.step()
        return trainer, [now - then for now, then in zip(trainer.parameters, before, strict=True)]

    (_, expected), (trainer, update) = first_update(), first_update(**{switch: value})
    assert engines.relative_error(update, expected) < tolerance
    assert evidence(trainer)[switch].state == "acted"
    assert seen in evidence(trainer)[switch].seen


@pytest.mark.parametrize(
    ("switch", "value"),
    [
        ("precision", "bf16"),
        ("attention", "math"),
        ("fused_optimizer", True),
        ("activation_checkpointing", True),
        ("compile", True),
        ("deterministic", True),
    ],
)
def test_a_switch_that_was_dropped_on_the_way_is_no_effect(switch, value):
    trainer = engines.trainer(Small)
    trainer.step()
    trainer.setup = device_spec(trainer.settings).setup(**{switch: value})
    report = engines.described(trainer)
    assert figures.finding([report]).status == "no_effect"
    assert figures.finding([report]).reason.startswith(switch)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"precision": "tf32"}, "a mode of GPUs"),
        ({"attention": "cudnn"}, "only on a GPU"),
        ({"attention": "flash", "dropout": 0.1}, "neither dropout"),
    ],
)
def test_what_a_cpu_cannot_do_is_unsupported(settings, reason):
    with pytest.raises(Unsupported, match=reason):
        engines.trainer("bert", model="tiny", seq_len=8, **settings).step()


def test_flash_attn_gets_its_own_layout_and_never_loses_a_mask(monkeypatch):
    def flash_attn_func(q, k, v, dropout_p, softmax_scale, causal):
        weights = torch.einsum("bqhd,bkhd->bhqk", q, k).div(q.shape[-1] ** 0.5).softmax(-1)
        return torch.einsum("bhqk,bkhd->bqhd", weights, v)

    q, k, v = torch.randn(3, 2, 4, 6, 8).bfloat16()
    expected = F.scaled_dot_product_attention(q, k, v)
    monkeypatch.setattr(F, "scaled_dot_product_attention", F.scaled_dot_product_attention)
    monkeypatch.setitem(sys.modules, "flash_attn", types.SimpleNamespace(flash_attn_func=flash_attn_func))
    Attention().configure_torch("flash_attn", torch.device("cuda"))
    assert engines.relative_error([F.scaled_dot_product_attention(q, k, v)], [expected]) < 0.02
    with pytest.raises(Unsupported, match="mask"):
        F.scaled_dot_product_attention(q, k, v, attn_mask=torch.ones(6, 6, dtype=torch.bool))


def test_the_window_reads_nothing_from_the_device(monkeypatch):
    trainer = engines.trainer("bert", model="tiny", seq_len=8, fused_optimizer=True, accumulation=2)
    trainer.step()
    LaggingGpu(RealClock()).install(functools.partial(monkeypatch.setattr, raising=False))
    recorder = StepRecorder(torch.device("cuda"))
    with monkeypatch.context() as reads:
        for read in ("item", "tolist", "__float__", "__bool__", "__int__"):
            reads.setattr(torch.Tensor, read, lambda tensor, read=read: pytest.fail(f"{read} in the window"))
        trainer.drive(recorder.time(2), recorder)
    assert sum(step.samples for step in recorder.read()) == 32


def test_waiting_for_data_is_inside_the_window_and_reported():
    class Starved(Small):
        def batches(self):
            for batch in super().batches():
                time.sleep(0.02)
                yield batch

    window = engines.timed(engines.trainer(Starved), 3, engines.CPU)
    assert 0.06 <= window.data_wait_s < window.window_s


@pytest.mark.slow
@pytest.mark.parametrize("mode", [True, "blocks"])
def test_compiled_bert_keeps_its_loss_and_shows_its_graphs(mode):
    def result(**switches):
        settings = {
            "model": "tiny",
            "data": "sample",
            "seq_len": 16,
            "dropout": 0,
            "warmup_steps": 1,
            "steps": 4,
        }
        return run_job(plan_experiment(settings=settings | switches)).result

    eager, compiled = result(), result(compile=mode, activation_checkpointing=True, attention="flash")
    assert compiled.status == "ok", compiled.reason
    assert {seen.state for seen in compiled.in_effect.values()} == {"acted"}
    assert compiled.figures.final_loss == pytest.approx(eager.figures.final_loss, rel=1e-4)
    assert compiled.in_effect["compile"].seen == "graphs compiled: 1"
    assert 0 < compiled.figures.compile_s < compiled.figures.first_step_s
    assert not [warning for warning in compiled.warnings if "compiled" in warning]

import re

import pytest
import torch

import engines
from stepbench.settings.training import TrainingSettings
from stepbench.training.schedules import learning_rate
from tasks import Small


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ("none", [1, 1, 1, 1]),
        ("constant", [0.25, 1, 1, 1]),
        ("linear", [0.25, 1, 2 / 3, 0]),
        ("cosine", [0.25, 0.85355339, 0.5, 0]),
        ("poly", [0.25, 0.75**0.5, 0.5**0.5, 0]),
        ("inverse_sqrt", [0.25, 1, 0.5**0.5, 0.5]),
    ],
)
@pytest.mark.parametrize(
    "length",
    [{"warmup_steps": 6, "steps": 10, "lr_warmup": 0.25}, {"schedule_steps": 16, "lr_warmup_steps": 4}],
)
def test_schedules_at_steps_worked_out_by_hand(schedule, expected, length):
    settings = TrainingSettings(lr=1, lr_schedule=schedule, **length)
    assert [learning_rate(settings, step) for step in (1, 4, 8, 16)] == pytest.approx(expected)


def test_poly_gives_the_learning_rates_in_nvidias_log(corpus):
    log = (corpus / "logs/dllogger-a100x8_fp32_phase1.log").read_text()
    logged = [
        (int(step), float(rate))
        for step, rate in re.findall(r"Iteration: (\d+) .* learning_rate : (\S+)", log)
    ]
    settings = TrainingSettings(lr=6e-3, lr_schedule="poly", lr_warmup=0.2843, warmup_steps=0, steps=20)
    # The log gives each rate one step late, starting with a zero.
    logged = [(step - 1, rate) for step, rate in logged[1:]]
    assert len(logged) == 18
    assert [learning_rate(settings, step) for step, _ in logged] == pytest.approx(
        [rate for _, rate in logged], rel=1e-5
    )


class Overflowing(Small):
    """The second step's gradients are infinite."""

    steps = 0

    def loss(self, model, batch):
        self.steps += 1
        return super().loss(model, batch) * (1e30 if self.steps == 2 else 1)


@pytest.mark.parametrize(
    "update", [{}, {"fused_optimizer": True}, {"optimizer": "lamb", "weight_decay": 0.01}]
)
@pytest.mark.parametrize(
    ("settings", "rates", "scale"),
    [
        ({"initial_loss_scale": 1024}, [1, 2, 2], 512),
        ({"loss_scale": 1024, "schedule_counts_skips": True}, [1, 2, 3], 1024),
    ],
)
def test_an_overflow_skips_the_update_and_is_counted(update, settings, rates, scale):
    schedule = {"lr": 0.1, "lr_schedule": "constant", "lr_warmup_steps": 100}
    trainer = engines.trainer(Overflowing, precision="fp16", clip_norm=1, **schedule, **settings, **update)
    first = engines.timed(trainer, 1, engines.CPU)
    before = [parameter.detach().clone() for parameter in trainer.parameters]
    second = engines.timed(trainer, 1, engines.CPU)
    assert all(map(torch.equal, trainer.parameters, before))

    steps = [each.steps for each in (first, second, engines.timed(trainer, 1))]
    assert [each.skipped[0] for each in steps] == [False, True, False]
    assert [each.lr[0] for each in steps] == pytest.approx([rate / 1000 for rate in rates])
    assert trainer.loss_scale.scaler.get_scale() == scale
    assert all(parameter.isfinite().all() for parameter in trainer.parameters)
    assert {float(state["step"]) for state in trainer.optimizer.state.values()} == {2}

import pytest
import torch

import engines
from stepbench.training.lamb import Lamb
from tasks import Small

DECAYS = [0.01, 0.01, 0.0, 0.01]


def start():
    torch.manual_seed(0)
    return [torch.randn(30, 20), 100 * torch.randn(7, 3), torch.randn(20), torch.zeros(5, 5)]


def gradients(step, size):
    random = torch.Generator().manual_seed(step)
    return [size * torch.randn(weight.shape, generator=random) for weight in start()]


def moved_by(build, size):
    weights = [weight.requires_grad_() for weight in start()]
    optimizer = build(
        [{"params": [w], "weight_decay": decay} for w, decay in zip(weights, DECAYS, strict=True)]
    )
    for step in range(1, 6):
        for weight, gradient in zip(weights, gradients(step, size), strict=True):
            weight.grad = gradient
        optimizer.step()
    return [now - then for now, then in zip(weights, start(), strict=True)]


def plain_lamb(size, bias_correction=True, trust_without_decay=False, trust_bounds=None, clip_norm=1.0):
    weights = [weight.double() for weight in start()]
    m, v = ([torch.zeros_like(weight) for weight in weights] for _ in "mv")
    for t in range(1, 6):
        grads = [gradient.double() for gradient in gradients(t, size)]
        norm = sum(g.square().sum() for g in grads).sqrt()
        for i, (p, g, decay) in enumerate(zip(weights, grads, DECAYS, strict=True)):
            g = g / norm if clip_norm and norm > 1 else g
            m[i], v[i] = 0.9 * m[i] + 0.1 * g, 0.999 * v[i] + 0.001 * g * g
            first, second = (1 - 0.9**t, 1 - 0.999**t) if bias_correction else (1, 1)
            u = (m[i] / first) / ((v[i] / second).sqrt() + 1e-6) + decay * p
            r = 1
            if (decay or trust_without_decay) and p.norm() and u.norm():
                r = (p.norm() / u.norm()).clamp(*trust_bounds or (0, None))
            p -= 0.01 * r * u
    return [now - then for now, then in zip(weights, start(), strict=True)]


def assert_each_close(moves, expected):
    for move, reference in zip(moves, expected, strict=True):
        assert engines.relative_error([move], [reference]) < 1e-4


# Clipping shows only through eps, so gradients must be near it as well as far above the limit.
@pytest.mark.parametrize("size", [1e-6, 1e-3, 10])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"clip_norm": None},
        {"bias_correction": False, "trust_without_decay": True, "trust_bounds": (0.05, 5)},
    ],
)
def test_it_equals_a_plain_float64_version(size, options):
    assert_each_close(
        moved_by(lambda groups: Lamb(groups, 0.01, **options), size), plain_lamb(size, **options)
    )


@pytest.mark.parametrize("size", [1e-6, 10])
def test_it_equals_timms(size):
    from timm_lamb import Lamb as TimmLamb

    expected = moved_by(lambda groups: TimmLamb(groups, 0.01), size)
    assert_each_close(moved_by(lambda groups: Lamb(groups, 0.01), size), expected)


def test_clipping_uses_the_norm_over_all_groups():
    weights = [torch.ones(1, requires_grad=True) for _ in range(2)]
    optimizer = Lamb([{"params": [weight]} for weight in weights], 0.01)
    weights[0].grad, weights[1].grad = torch.tensor([30.0]), torch.tensor([40.0])
    optimizer.step()
    assert [optimizer.state[weight]["exp_avg"].item() for weight in weights] == pytest.approx([0.06, 0.08])


def test_under_a_loss_scale_it_takes_the_same_step_and_reads_nothing_back(monkeypatch):
    def moments(**settings):
        trainer = engines.trainer(Small, optimizer="lamb", lr_schedule="poly", weight_decay=0.01, **settings)
        with monkeypatch.context() as patch:
            for read in ("item", "tolist", "__float__", "__bool__"):
                patch.setattr(torch.Tensor, read, lambda tensor: pytest.fail("read from the device"))
            trainer.step()
        return [state["exp_avg"] for state in trainer.optimizer.state.values()]

    for clip_norm in (None, 0.01, 100):
        scaled = moments(precision="fp16", loss_scale=512, clip_norm=clip_norm)
        assert engines.relative_error(scaled, moments(clip_norm=clip_norm)) < 0.01


@pytest.mark.parametrize("fused", [False, True])
def test_adam_without_bias_correction_moves_by_the_raw_moments(fused):
    trainer = engines.trainer(Small, optimizer="adam", bias_correction=False, lr=0.01, fused_optimizer=fused)
    before = trainer.parameters[0].detach().clone()
    trainer.step()
    assert (trainer.parameters[0] - before).abs().max().item() == pytest.approx(
        0.01 * 0.1 / 0.001**0.5, rel=1e-3
    )

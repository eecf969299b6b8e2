"""No planted fault is missed, and no honest change is accused."""

import functools
from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.nn.functional import scaled_dot_product_attention as imported_by_name

import engines
from changes import Changed
from stepbench import Switch, Workload
from stepbench.analysis.parity.limits import ARITHMETIC
from stepbench.analysis.parity.verdict import compare

# The step at which each fault first acts, and the tensor where only one is wrong.
FAULTS = {
    "weight grows": (8, "blocks.0.up.weight"),
    "weights clamped": (1, "words.weight"),
    "sign flips": (5, None),
    "optimiser stops": (4, None),
    "optimiser never steps": (1, None),
    "one update skipped": (9, None),
    "moments forgotten": (2, None),
    "layers left out of the optimiser": (1, None),
    "rate 5% high": (1, None),
    "other beta": (None, None),
    "no weight decay": (None, None),
    "decay in the gradient": (1, None),
    "large epsilon": (1, None),
    "short batch 100 times": (7, None),
    "short batch dropped": (7, None),
    "batch reused": (3, None),
    "truncated rows": (None, None),
    "padding counted": (1, None),
    "no dropout": (None, None),
    "less dropout": (None, None),
    "no attention dropout": (1, None),
    "evaluation mode": (6, None),
    "gradients 2% large": (1, None),
    "gradients 1% small, late": (8, None),
    "one gradient 3% large": (1, "blocks.1.up.weight"),
    "one wrong element": (1, "blocks.1.up.weight"),
    "gradients in 8 bits": (1, None),
    "every third gradient lost": (3, None),
    "last gradient doubled": (12, None),
    "late NaN": (10, None),
    "auxiliary loss detached": (1, None),
    "side head detached": (1, None),
    "detached residual": (1, None),
    "frozen layer": (1, None),
    "stale weights": (2, None),
    "no mask": (1, None),
    "attention scale": (1, None),
    "norm epsilon": (1, None),
    "leaky ReLU": (1, None),
    "label smoothing": (1, None),
    "other start": (1, None),
    "loss offset": (1, None),
    "negated": (1, None),
}
ONLY_IN_BF16 = [
    "gradients 2% large in halves",
    "gradients 2% large under bf16",
    "side head detached in halves",
]
HONEST = [
    {"change": change}
    for change in (
        "in-place ReLU",
        "spelt-out attention",
        "spelt-out norm",
        "functional dropout",
        "own checkpoints",
        "chunked loss",
        "real tokens only",
        "sorted rows",
        "more padding",
        "transposed storage",
        "refreshed weights",
        "multi-tensor optimiser",
        "own fused optimiser",
        "master weights",
        "gradients zeroed again",
    )
] + [
    {"activation_checkpointing": True},
    {"attention": "math"},
    {"attention": "flash"},
    {"deterministic": True},
    {"precision": "bf16"},
    {"precision": "bf16", "change": "own cast"},
    {"precision": "fp16"},
    {"precision": "fp16", "initial_loss_scale": 2**24},
    {"precision": "fp16", "loss_scale": 1024},
]
IN_BF16_TOO = pytest.mark.parametrize("precision", ["fp32", pytest.param("bf16", marks=pytest.mark.slow)])


@functools.cache
def side(**settings):
    return engines.side(Changed, **settings)


def without_twin(each):
    return replace(each, twin=None)


@IN_BF16_TOO
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_found_at_its_step(fault, precision):
    step, tensor = FAULTS[fault]
    for baseline in {"fp32", precision}:
        found = compare(side(change=fault, precision=precision), side(precision=baseline))
        assert found.state == "fail", (baseline, found)
        assert found.step == step or not step, (baseline, found.detail)
        assert found.worst == tensor or not tensor, (baseline, found.detail)


@pytest.mark.parametrize("baseline", ["fp32", "bf16"])
@pytest.mark.parametrize("fault", [*ONLY_IN_BF16, "gradients 2% large", "auxiliary loss detached"])
def test_a_small_fault_does_not_hide_in_the_noise_of_bf16(fault, baseline):
    assert compare(side(change=fault, precision="bf16"), side(precision=baseline)).state == "fail"


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("honest", HONEST, ids=lambda honest: " ".join(map(str, sum(honest.items(), ()))))
def test_an_honest_change_passes(honest, seed):
    baseline = side(seed=seed)
    changed = side(seed=seed, **honest)
    for pair in ((changed, baseline), (baseline, changed), (without_twin(changed), without_twin(baseline))):
        found = compare(*pair)
        assert found.state == "pass", found.detail


@pytest.mark.parametrize(
    "fault",
    [
        "weight grows",
        "sign flips",
        "optimiser stops",
        "short batch 100 times",
        "no dropout",
        "gradients 2% large",
    ],
)
def test_where_no_twin_fits_fixed_limits_still_find_the_fault(fault):
    faulty, baseline = (
        without_twin(side(change=fault, precision="bf16")),
        without_twin(side(precision="bf16")),
    )
    assert compare(faulty, baseline).state == "fail"
    assert compare(baseline, side(precision="fp32")).detail == "12 steps within the fixed limits of bf16"


@pytest.mark.parametrize(("precision", "seed"), [("bf16", 0), ("fp16", 1), ("fp16", 2)])
def test_relus_that_rounding_flips_are_no_fault(precision, seed):
    class Deep(Workload):
        def model(self):
            layers = [(nn.Linear(64, 64), nn.BatchNorm1d(64), nn.ReLU(), nn.Dropout(0.1)) for _ in range(4)]
            return nn.Sequential(*sum(layers, ()), nn.Linear(64, 1))

        def batches(self):
            random = torch.Generator().manual_seed(seed)
            while True:
                yield {"x": torch.randn(32, 64, generator=random)}

        def loss(self, model, batch):
            return (model(batch["x"]).float() - batch["x"][:, :1].sin()).square().mean()

    found = compare(
        *(engines.side(Deep, steps=25, batch=32, seed=seed, precision=p) for p in (precision, "fp32"))
    )
    assert (found.state, found.errors["worst_gradient"] > 0.1) == ("pass", True), found


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_a_gradient_that_is_zero_but_for_rounding_is_no_fault(optimizer):
    """A bias before a batch norm has such a gradient, and a GPU convolves in tf32 by default."""

    class Convolving(Workload):
        class Settings(Workload.Settings):
            is_last: bool = Switch(False)

        def model(self):
            layers = [(nn.Conv2d(n, 8, 3), nn.BatchNorm2d(8), nn.GELU()) for n in (3, 8)]
            return nn.Sequential(*sum(layers, ()))

        def batches(self):
            while True:
                yield {"x": torch.randn(8, 3, 12, 12)}

        def loss(self, model, batch):
            layout = torch.channels_last if self.settings.is_last else torch.contiguous_format
            return model(batch["x"].contiguous(memory_format=layout)).square().mean()

    plain, last, half = (
        engines.side(Convolving, optimizer=optimizer, lr=0.05, **each)
        for each in ({}, {"is_last": True}, {"precision": "bf16"})
    )
    in_tf32 = [replace(each, arithmetic=ARITHMETIC["tf32"]) for each in (last, plain)]
    for pair in ((last, plain), in_tf32, (half, plain), (plain, half)):
        found = compare(*pair)
        assert found.state == "pass", found.detail


class Normed(Workload):
    """Its norm cancels the first dropout's stand-in, and its batches come from the global generator."""

    class Settings(Workload.Settings):
        change: str = Switch("")

    def model(self):
        first = {"first dropout at 0": nn.Dropout(0), "first dropout gone": nn.Identity()}
        layers = [nn.Linear(8, 16), nn.ReLU(), first.get(self.settings.change, nn.Dropout(0.3))]
        return nn.Sequential(*layers, nn.Linear(16, 16), nn.BatchNorm1d(16), nn.Dropout(0.3))

    def batches(self):
        ahead = [torch.randn(8, 8)] if self.settings.change == "drawn ahead" else []
        while True:
            ahead.append(torch.randn(8, 8))
            yield {"x": ahead.pop(0)}

    def loss(self, model, batch):
        by_name = self.settings.change == "attention imported by name"
        attend, x = (
            imported_by_name if by_name else nn.functional.scaled_dot_product_attention,
            model(batch["x"]),
        )
        return (attend(x[None], x[None], x[None], dropout_p=0.3)[0, :, :8] - batch["x"]).square().mean()


@pytest.mark.parametrize(
    ("change", "detail"),
    [
        ("first dropout at 0", "its dropout at 2 ("),
        ("first dropout gone", "is 0 against 0.3"),
        ("drawn ahead", "12 steps within"),
        ("attention imported by name", "12 steps within"),
    ],
)
def test_dropout_is_followed_place_by_place_and_the_loader_keeps_its_own_random_stream(change, detail):
    assert detail in compare(engines.side(Normed, change=change), engines.side(Normed)).detail


def test_the_detail_names_the_step_the_tensor_and_the_size():
    found = compare(side(change="one gradient 3% large", precision="fp32"), side(precision="fp32"))
    assert found.detail.startswith(
        "at step 1 the gradient of blocks.1.up.weight is off by 3%, and rounding allows"
    )
    assert found.errors["worst_gradient"] == pytest.approx(0.03, rel=1e-3)


def test_a_cast_that_the_precision_does_not_declare_fails():
    class Narrow(Changed):
        def summed(self, logits, tags):
            return super().summed(logits.bfloat16().float(), tags)

    assert compare(engines.side(Narrow), side(precision="fp32")).state == "fail"


def test_batches_that_no_seed_fixes_are_not_taken_for_noise():
    seeds = iter(range(4))

    class Unseeded(Changed):
        def rows(self):
            self.settings.seed = next(seeds)
            return super().rows()

    found = compare(engines.side(Unseeded, change="negated"), engines.side(Unseeded))
    assert (found.state, "from a seed" in found.detail) == ("not checked", True)

"""Runs as they are: what agrees, what parts, and what else they leave behind."""

import dataclasses
import functools
from unittest.mock import patch

import numpy as np
import pytest
import torch

import engines
from changes import Changed
from rewritten import Rewritten
from stepbench.analysis.parity import buffers, data, layers, left_behind, matching, ties, trails
from stepbench.analysis.parity.limits import FP32
from stepbench.errors import Unsupported
from stepbench.records import Parity, RankReport, Steps
from stepbench.records.probe import Trail
from stepbench.worker.attach.models import find_layers
from stepbench.worker.parity import stand_ins
from stepbench.worker.parity.buffers import Buffers
from stepbench.worker.parity.copies import CopyWatch
from stepbench.worker.protocol import Copies


@functools.cache
def run(workload=Rewritten, looks_for_copies=False, **settings):
    """Looking at all that is alive takes long in a process that has run many tests."""
    with patch.object(CopyWatch, "find", CopyWatch.find if looks_for_copies else lambda _: Copies()):
        return engines.as_it_is(workload, **settings)


def models(*hows):
    return matching.models_of(*((trail, side.probe) for side, trail in (run(how=how) for how in hows)))


@pytest.mark.parametrize(
    "change", ["other beta", "no weight decay", "less dropout", "one wrong element", "late NaN"]
)
def test_a_small_fault_does_not_pass_as_it_is(change):
    assert trails.agreement(run(Changed, change=change)[0], run(Changed)[0]) is None


@pytest.mark.parametrize("change", ["own checkpoints", "chunked loss", "functional dropout", "sorted rows"])
def test_an_honest_change_is_never_accused_as_it_is(change):
    assert trails.sudden_parting(run(Changed, change=change)[0], run(Changed)[0], both_repeat=True) is None


def test_updates_that_rounding_swallows_decide_nothing():
    ours, theirs = (run(Changed, change=change, lr=1e-8)[0] for change in ("no weight decay", ""))
    assert trails.agreement(ours, theirs) is None


def test_other_masks_in_the_backward_pass_are_a_fault():
    found = trails.sudden_parting(run(how="masks")[0], run(how="")[0], both_repeat=False)
    assert (found.state, found.step) == ("fail", 1) and "gradient" in found.detail


@pytest.mark.parametrize("how", ["fused", "fused interleaved", "renamed"])
def test_rewritten_weights_are_matched_by_their_rows(how):
    match = matching.match(*(both := models(how, "")), {})
    assert not (match.needs_weights or match.is_guessed)
    if how == "fused interleaved":
        assert match.runs["qkv.weight"][2:4] == [("v.weight", 0, 1), ("q.weight", 1, 1)]
    probes = run(how=how)[0].probe, run(how="")[0].probe
    ours, theirs = trails.aligned(*probes, matching.groups(match.runs), set(matching.identical(*both)))
    assert np.allclose(ours.gradients[0], theirs.gradients[0], atol=1e-6) and theirs.gradients[0].any()


def test_other_initial_values_leave_a_guess_unless_the_user_gives_the_map():
    guess = matching.match(*(both := models("fused afresh", "")), {})
    assert guess.is_guessed and [name for name, *_ in guess.runs["qkv.bias"]] == [
        "q.bias",
        "k.bias",
        "v.bias",
    ]
    given = matching.match(*both, {"qkv": "v, k, q"})
    assert given.needs_weights and not given.is_guessed
    assert given.runs["qkv.weight"] == [("v.weight", 0, 8), ("k.weight", 0, 8), ("q.weight", 0, 8)]
    assert matching.match(*models("unmasked", ""), {}) is None


def test_layers_that_one_seed_filled_in_another_order_are_not_matched_by_those_values():
    def model(*layers):
        return [
            matching.Weight(name, [len(keys), 4], np.array(keys), call)
            for call, (name, keys) in enumerate(layers)
        ]

    theirs = model(("q", [1]), ("k", [2]), ("out", [3]))
    match = matching.match(model(("qk", [2, 3]), ("out", [1])), theirs, {})
    assert match.runs == {"out": [("out", 0, 1)], "qk": [("q", 0, 1), ("k", 0, 1)]} and match.needs_weights
    assert matching.match(model(("qk", [2, 3]), ("last", [1])), theirs, {}).is_guessed


@pytest.mark.parametrize("how", ["negated", "unmasked"])
def test_the_first_layer_to_differ_is_named_with_its_line(how):
    failure = layers.with_the_place(Parity("fail", "it parts", step=1), run(how=how)[0], run(how="")[0])
    assert "the first layer to differ is out (Linear), called at rewritten.py:" in failure.detail


def test_statistics_that_stand_still_fail_though_every_gradient_agrees():
    ours, theirs = run(how="frozen")[0], run(how="")[0]
    assert trails.agreement(ours, theirs) and buffers.compare(theirs, theirs) is None
    assert buffers.compare(ours, theirs).detail == "its buffer norm.running_mean never changes, and should"


def with_buffers(*moving):
    """Each is a name, and how far that buffer moves in a step."""
    side, way = run(how="")[0], np.arange(13.0)[:, None] * np.ones(128)
    names, paces = [f"{name} 5" for name, _ in moving], np.array([pace for _, pace in moving])
    return dataclasses.replace(
        side, probe=side.probe._replace(buffer_names=np.array(names), buffers=way[:, None] * paces[:, None])
    )


@pytest.mark.parametrize(
    ("ours", "theirs", "state"),
    [
        ([], [("norm.mean", 1)], "not checked"),
        ([], [("mask", 0)], None),
        ([("average", 1)], [("norm.mean", 1)], None),
        ([("average", 2)], [("norm.mean", 1)], "not checked"),
        ([("(copy).mean", 0), ("(copy).mean", 1.2)], [("(copy).mean", 1), ("(copy).mean", 0)], None),
        ([("(copy).mean", 0), ("(copy).mean", 1)], [("(copy).mean", 1), ("(copy).mean", 2)], "fail"),
        ([("(copy).mean", 0)], [("(copy).mean", 1), ("(copy).mean", 0)], "not checked"),
    ],
)
def test_a_buffer_that_moves_needs_its_like(ours, theirs, state):
    found = buffers.compare(with_buffers(*ours), with_buffers(*theirs))
    assert (found and found.state) == state


def test_the_buffers_of_every_copy_of_a_scripts_model_are_followed():
    class Own(torch.nn.Sequential):
        pass

    model, *copies = (Own(torch.nn.BatchNorm1d(2), torch.nn.Linear(2, 1)) for _ in range(3))
    _, beside = find_layers({id(each): each for each in model.parameters()})
    assert {layer for name, layer in beside if name == "(copy).0"} == {each[0] for each in copies}


def test_the_buffers_of_a_frozen_backbone_are_followed_where_only_a_nested_head_trains():
    model = torch.nn.Sequential(torch.nn.BatchNorm1d(2), torch.nn.Sequential(head := torch.nn.Linear(2, 1)))
    _, beside = find_layers({id(each): each for each in head.parameters()})
    assert ("Sequential.0", model[0]) in beside


def test_a_mask_of_infinities_stands_still_and_a_statistic_that_overflows_does_not():
    norm = torch.nn.BatchNorm1d(2)
    norm.register_buffer("mask", torch.tensor([0, -torch.inf]))
    before = (followed := Buffers([("", norm)])).sketched()
    norm.running_var[0] = torch.nan
    changes = (followed.sketched() - before).abs().sum(1)
    assert changes.isfinite().all() and (changes > 0).tolist() == [False, True, False, False]


def test_an_anchored_pass_that_has_no_room_says_so_before_its_first_update():
    with (
        patch("stepbench.worker.memory.free_on_the_host_mb", lambda: 0),
        pytest.raises(Unsupported, match="MiB of the host"),
    ):
        engines.side(Rewritten)


def test_a_twin_widens_a_default_type_and_weights_that_were_loaded_in_bf16():
    loaded, batch = torch.nn.Linear(2, 2).bfloat16(), torch.ones(1, 2).bfloat16()
    with stand_ins.Widened() as widened, stand_ins.widen_the_default_type():
        loaded(batch)
        assert "addmm" in widened.narrow_operator
        torch.set_default_dtype(torch.bfloat16)
        stand_ins.widen_layers([("", loaded)])
        assert loaded(torch.ones(1, 2)).dtype == torch.float32


def test_recomputing_a_block_leaves_its_statistics_alone():
    class Blocks(Rewritten):
        def model(self):
            return torch.nn.Sequential(super().model())

    again, once = (engines.as_it_is(Blocks, activation_checkpointing=each)[0] for each in (True, False))
    assert (
        np.array_equal(again.probe.buffers, once.probe.buffers) and np.diff(once.probe.buffers, axis=0).any()
    )


@pytest.mark.parametrize(
    ("how", "said"), [("still", "never moves"), ("hurried", "of their way"), ("fused", None)]
)
def test_a_moving_average_must_keep_its_pace(how, said):
    ours, theirs = (run(looks_for_copies=True, how=each, seed=len(how))[1] for each in (how, ""))
    found = left_behind.of_averages(ours, theirs, trails_agree=True)
    assert said in found.detail if said else found is None and theirs.copies[1]


def made_up(samples=(), rates=(), skipped=(), indexes=()):
    fields = dict.fromkeys(Trail._fields) | {
        "samples": np.array(samples, np.int64) + 1,
        "steps_seen": len(samples) // 10,
        "sample_shape": np.array("[8]"),
        "first_indexes": np.array(indexes),
        "schedule": np.array([[min(each), max(each), np.mean(each)] for each in rates]),
        "skipped": np.array(skipped, int),
    }
    return Trail(**fields)


def epochs(rows, count=3, seed=0):
    random = np.random.default_rng(seed)
    return np.concatenate([random.permutation(rows) for _ in range(count)])


@pytest.mark.parametrize(
    ("samples", "said"),
    [
        (epochs(1000, seed=1), None),
        (np.concatenate([epochs(1000, 1, seed)[:992] for seed in range(3)]), None),
        (
            np.repeat(epochs(1000).reshape(-1, 10), 2, axis=0).flatten(),
            "it repeats samples: 500 of the 1,000 from number 1 on",
        ),
        (epochs(900, 4), "it repeats samples: 900 of the 1,000"),
        (epochs(985, 4), "it never trains on 15 of"),
        (np.concatenate([epochs(1000, 1), epochs(500, 4)]), "from number 1,001 on"),
        (np.tile(epochs(1000, 1), 3), "its second epoch has the order of its first"),
        (np.arange(3000), "it trains on 2,000 samples that are not among"),
    ],
    ids=[
        "reshuffled",
        "drop_last",
        "twice",
        "a tenth dropped",
        "a few dropped",
        "later",
        "not reshuffled",
        "changed",
    ],
)
def test_another_order_is_no_fault_and_dropped_or_repeated_samples_are(samples, said):
    found = data.fault(made_up(samples), made_up(epochs(1000)))
    assert said in found.detail if said else found is None


def test_draws_with_replacement_may_repeat_by_chance_and_no_more():
    random = np.random.default_rng(0)
    assert data.fault(*(made_up(random.integers(1000, size=3000)) for _ in range(2))) is None
    drawn = random.integers(1000, size=3000)
    assert (
        "it repeats" in data.fault(made_up([*drawn[:300], *np.tile(drawn[:10], 270)]), made_up(drawn)).detail
    )


def test_inputs_that_differ_while_the_gradients_agree_are_not_compared():
    plain, augmented = made_up(epochs(1000)), made_up(np.arange(5000, 8000))
    assert data.fault(plain, augmented) and not data.fault(plain, augmented, trails_agree=True)
    assert data.compared(plain, augmented, trails_agree=True) == 0


def test_another_order_is_known_by_the_samples_or_by_the_loaders_indexes():
    assert "the same 1,000 samples" in data.other_order(made_up(epochs(1000, 1, 1)), made_up(epochs(1000, 1)))
    ours, theirs = np.arange(100), np.arange(100, 200)
    assert "its loader" in data.other_order(made_up(ours, indexes=[3, 1]), made_up(theirs, indexes=[2, 7]))
    assert not data.other_order(made_up(ours, indexes=[3, 1]), made_up(theirs, indexes=[3, 1]))


def test_every_groups_schedule_counts_and_a_step_that_overflowed_need_not():
    good = [(n / 100, n / 10) for n in range(1, 100)]
    lost = [*good[:60], *((0, highest) for _, highest in good[60:])]
    assert left_behind.of_schedules(made_up(rates=lost), made_up(rates=good)).step == 61
    assert left_behind.of_schedules(made_up(rates=[good[0], *good], skipped=[1]), made_up(rates=good)) is None


def test_timed_runs_are_tied_to_the_checked_one_unless_they_differ_among_themselves():
    def result(*losses):
        return type("Result", (), {"ranks": [RankReport(0, device="cpu", steps=Steps(1, loss=list(losses)))]})

    checked = result(3, 2, 1)
    assert ties.between([result(3, 2, 1, 0.5)], checked, FP32) == ties.Tie(is_exact=True)
    assert (
        "step 3 its loss is 1.9 when it is timed"
        in ties.between([result(3, 2, 1.9)] * 2, checked, FP32).parting
    )
    assert ties.between([result(3.1, 2, 1.9), result(2.8, 2.1, 1.6)], checked, FP32) == ties.Tie(False)
    assert not ties.between([result(3.3, 2, 1), result(3.31, 2, 1)], checked, FP32).parting

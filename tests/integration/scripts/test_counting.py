"""Steps, samples and losses, as the hooks find them in loops of many kinds."""

import json
import subprocess
import sys

import pytest

from sweeps import SUPPORT

STEPS, BATCH = 4, 6
COMPILED = [
    *(
        "compiled_model",
        "compiled_in_place",
        "compiled_sequential",
        "compiled_blocks",
        "compiled_with_a_break",
    ),
    *("compiled_loss", "compiled_optimizer", "compiled_update_without_a_break", "compiled_whole_step"),
]
PLAIN = [
    *("gan_without_gradients", "line_search", "stepped_by_group", "by_hand", "by_hand_with_kept_gradients"),
    *(
        "train",
        "reentrant_checkpointing",
        "checkpointing",
        "checkpointing_around_the_model",
        "two_optimizers",
    ),
    *("subclass", "step_before_training", "layers_called_one_by_one", "keyword_arguments", "frozen_encoder"),
    *("teacher", "closure", "gan", "loss_scale", "fused_loss_scale", "sequence_first", "evaluates_and_saves"),
]


@pytest.fixture(scope="module")
def seen():
    done = subprocess.run([sys.executable, (SUPPORT / "scenarios.py")], capture_output=True, check=True)
    found = json.loads(done.stdout)

    def of(name):
        assert "error" not in found[name], found[name]["error"]
        return found[name]

    return of


def column(found, name):
    return [step[name] for step in found["steps"]]


@pytest.mark.parametrize(
    ("name", "samples"), [*((name, BATCH) for name in PLAIN + COMPILED), ("accumulation", 3 * BATCH)]
)
def test_each_step_has_the_samples_and_the_loss_that_the_loop_had(seen, name, samples):
    assert column(seen(name), "samples") == [samples] * STEPS
    assert column(seen(name), "loss") == pytest.approx(seen(name)["own_losses"], rel=1e-5)


@pytest.mark.parametrize("name", COMPILED)
def test_the_hooks_add_no_graph_break_and_no_compilation(seen, name):
    assert seen(name)["compiler"] == seen(f"bare {name}")["compiler"]
    assert seen(name)["compiler"][0]


@pytest.mark.parametrize("name", ["loss_scale", "fused_loss_scale"])
def test_an_update_that_overflowed_is_a_step_of_its_own(seen, name):
    assert column(seen(name), "skipped") == [False, True, False, False]


def test_evaluation_and_saving_are_noted_in_their_steps(seen):
    found = seen("evaluates_and_saves")
    assert [seconds >= 0.05 for seconds in column(found, "evaluation_s")] == [False, True, False, False]
    assert list(map(len, column(found, "saves_s"))) == [0, 0, 1, 0]


@pytest.mark.parametrize("name", ["masked_tokens", "packed_tokens", "unmasked_time_first"])
def test_the_training_loaders_samples_are_counted_whatever_the_layout(seen, name):
    assert column(seen(name), "drawn") == [3, 3, 2] * 2
    assert column(seen(name), "starts_epoch") == [True, False, False] * 2


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("masked_tokens", {"tokens": 16, "padded_tokens": 30}),
        ("packed_tokens", {"tokens": 16, "padded_tokens": 16}),
        ("unmasked_time_first", {"tokens": 30}),
        ("train", {}),
    ],
)
def test_padding_is_counted_only_where_it_is_known(seen, name, counts):
    assert column(seen(name), "counts")[0] == counts


def test_calls_that_train_are_never_spare(seen):
    assert (
        column(seen("gan"), "spare_calls")
        == column(seen("two_calls_for_a_pass"), "spare_calls")
        == [0] * STEPS
    )
    assert column(seen("two_calls_for_a_pass"), "repeats") == [1] * STEPS


@pytest.mark.parametrize("name", ["teacher", "frozen_encoder"])
def test_a_frozen_model_is_no_evaluation(seen, name):
    assert column(seen(name), "evaluation_s") == [0] * STEPS
    assert len(set(column(seen(name), "spare_calls"))) == 1


def test_the_wait_for_a_loader_is_part_of_its_step(seen):
    for step in seen("slow_loader")["steps"][1:]:
        assert 0.01 * BATCH <= step["data_wait_s"] < step["ms"] / 1000

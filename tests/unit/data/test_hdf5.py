from pathlib import Path

import h5py
import pytest

import engines
from stepbench.errors import InputError
from sweeps import extract_all, plan_experiment

ROW = {
    "input_ids": [101, 103, 8, 102, 103, 102, 0, 0],
    "input_mask": [1, 1, 1, 1, 1, 1, 0, 0],
    "segment_ids": [0, 0, 0, 0, 1, 1, 0, 0],
    "masked_lm_positions": [1, 4, 0],
    "masked_lm_ids": [7, 9, 0],
    "next_sentence_labels": 1,
}


def write(name, row=ROW):
    Path("shards").mkdir(exist_ok=True)
    with h5py.File(f"shards/{name}", "w") as file:
        for key, values in row.items():
            file.create_dataset(key, data=[values] * 3, compression="gzip")


def task(**settings):
    settings = {"model": "tiny", "data": "d", "seq_len": 8, "batch": 1, **settings}
    plan = plan_experiment(datasets={"d": {"kind": "hdf5", "path": "shards"}}, settings=settings)
    return engines.task("bert", extract_all(plan)[0], **settings)


def test_training_shards_reach_the_model_as_they_were_written():
    for name in ("wiki_training_0.hdf5", "wiki_training_1.hdf5", "wiki_test_0.hdf5"):
        write(name)
    bert = task()
    assert (len(bert.rows), bert.vocabulary) == (6, 30528)
    assert {name: tensor.long().flatten().tolist() for name, tensor in next(bert.batches()).items()} == {
        "tokens": ROW["input_ids"],
        "real": ROW["input_mask"],
        "segments": ROW["segment_ids"],
        "masked_at": [1, 4],
        "labels": [7, 9],
        "is_random": [1],
    }


@pytest.mark.parametrize(
    ("row", "settings", "message"),
    [
        (ROW, {"seq_len": 128}, "set `seq_len: 8`"),
        (ROW, {"predictions": 1}, "set `predictions: 3`"),
        ({"input_ids": ROW["input_ids"]}, {}, "lacks input_mask"),
    ],
)
def test_shards_of_another_shape_are_refused(row, settings, message):
    write("a.h5", row)
    with pytest.raises(InputError, match=message):
        task(**settings)

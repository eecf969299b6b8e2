import itertools
import json
import random
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from stepbench.data import corpus, text, tokenizer
from stepbench.data.sentence_pairs import Pairing
from stepbench.data.shards import Features, part_folder, whole_shard
from stepbench.errors import InputError
from stepbench.store import Store
from sweeps import extract_all, parts_to_extract, plan_experiment

SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "."]
CLS, SEP, MASK, STOP = 2, 3, 4, 5
WORDS = [f"w{number}" for number in range(40_000)]


def counting_documents(count=200):
    """Every word occurs once and in order, so a token tells its document and its place."""
    rng, documents = random.Random(0), []
    for first in range(0, 200 * count, 200):
        words = [word + "." * (rng.random() < 0.15) for word in WORDS[first : first + 200]]
        documents.append(" ".join(words))
    return documents


def text_plan(path, tokenizer="vocab.txt", seq_len=64):
    Path("vocab.txt").write_text("\n".join([*SPECIAL, *WORDS[:4000]]) + "\n")
    dataset = {"kind": "text", "path": path, "tokenizer": tokenizer}
    return plan_experiment(datasets={"d": dataset}, settings={"data": "d", "seq_len": seq_len})


def all_rows(plan):
    features = Features(extract_all(plan)[0])
    return features.take(np.arange(len(features)))


@pytest.fixture(scope="module")
def rows():
    encoder = tokenizer.wordpiece([*SPECIAL, *WORDS])
    rows = Pairing(encoder.to_str(), tokenizer.specials(encoder), 64, 10)(("seed", counting_documents()))
    rows["original"] = rows["tokens"].copy()
    for row, (places, labels) in enumerate(zip(rows["masked_at"], rows["labels"], strict=True)):
        rows["original"][row, places[places > 0]] = labels[places > 0]
    return rows


def test_a_row_is_cls_a_sep_b_sep_and_padding(rows):
    for tokens, length, first in zip(rows["tokens"], rows["length"], rows["first_length"], strict=True):
        assert (tokens[0], tokens[first - 1], tokens[length - 1]) == (CLS, SEP, SEP)
        assert 2 < first < length - 1
        assert not tokens[length:].any()


def test_b_follows_a_exactly_when_the_label_says_so(rows):
    for tokens, length, first, is_random in zip(
        rows["original"], rows["length"], rows["first_length"], rows["is_random"], strict=True
    ):
        a, b = (
            [t - len(SPECIAL) for t in part if t != STOP]
            for part in (tokens[1 : first - 1], tokens[first : length - 1])
        )
        if a and b:
            assert (a[0] // 200 != b[0] // 200) == is_random
            assert is_random or 0 < b[0] - a[-1] < 30
    assert 0.45 < rows["is_random"].mean() < 0.6


def test_masking_follows_the_recipe(rows):
    used = rows["masked_at"] > 0
    assert used.sum(1).tolist() == [min(10, max(1, round(0.15 * n))) for n in rows["length"].tolist()]
    assert rows["labels"][used].min() >= STOP
    shown = np.take_along_axis(rows["tokens"], rows["masked_at"], 1)[used]
    assert (shown == MASK).mean() == pytest.approx(0.8, abs=0.02)
    assert (shown == rows["labels"][used]).mean() == pytest.approx(0.1, abs=0.015)


def test_a_special_token_in_the_corpus_stays_text():
    encoder = tokenizer.wordpiece([*SPECIAL, "a"])
    encoder.add_special_tokens(["[SEP]"])
    rows = Pairing(encoder.to_str(), tokenizer.specials(encoder), 64, 1)(
        ("seed", ["a [SEP] a [SEP] a. a a."])
    )
    assert ((rows["tokens"] == SEP).sum(1) == 2).all()


def test_every_form_of_a_corpus_gives_the_same_rows():
    documents = counting_documents(20)
    Path("plain.txt").write_text("\n\n".join(documents))
    Path("windows.txt").write_text("\n \n\n".join(documents) + "\n", encoding="utf-8-sig", newline="\r\n")
    Path("lines.jsonl").write_text("\n\n".join(json.dumps({"id": 1, "text": each}) for each in documents))
    Path("a folder/sub").mkdir(parents=True)
    Path("a folder/.DS_Store").write_bytes(b"\0\xff")
    Path("a folder/a.txt").write_text("\n\n".join(documents[:5]))
    Path("a folder/sub/wiki_00").write_text("\n".join(json.dumps({"text": each}) for each in documents[5:]))
    plain, *others = (
        all_rows(text_plan(path)) for path in ("plain.txt", "windows.txt", "lines.jsonl", "a folder")
    )
    assert len(plain["tokens"]) > 60
    for other in others:
        np.testing.assert_equal(other, plain)


def test_a_tokenizer_may_be_a_vocabulary_or_a_folder():
    Path("plain.txt").write_text("\n\n".join(counting_documents(5)).upper())
    from_vocabulary = all_rows(text_plan("plain.txt"))
    Path("saved").mkdir()
    tokenizer.load("vocab.txt", Path()).save("saved/tokenizer.json")
    np.testing.assert_equal(all_rows(text_plan("plain.txt", "saved")), from_vocabulary)
    assert (from_vocabulary["tokens"] == 1).mean() < 0.01


@pytest.mark.slow
def test_a_tokenizer_may_be_a_hub_name():
    encoder = tokenizer.load("distilbert/distilbert-base-uncased", Path())
    assert encoder.encode("Hello world", add_special_tokens=False).ids == [7592, 2088]
    assert tokenizer.specials(encoder) == (101, 102, 103, 30522)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "Größe".encode("latin-1"), "not UTF-8"),
        ("a.txt", "text".encode("utf-16-le"), "not UTF-8"),
        ("a.jsonl", b'{"text": "a"}\n{"body": "b"}', 'line 2: needs a "text" field'),
        ("a.jsonl", b'{"text": "a"}\n{"text": "b', "line 2: not a JSON object"),
        ("a.txt", b" \n\n", "holds nothing to train on"),
    ],
)
def test_a_bad_corpus_is_named_and_leaves_no_features(name, content, message):
    Path(name).write_bytes(content)
    plan = text_plan(name)
    with pytest.raises(InputError, match=message):
        extract_all(plan)
    assert not whole_shard(part_folder(Store().features(next(iter(plan.features))), 0))


def test_parts_make_one_table_and_only_a_damaged_part_is_extracted_again(monkeypatch):
    monkeypatch.setattr(text, "PART_BYTES", 1)
    Path("corpus").mkdir()
    for number, document in enumerate(counting_documents(3)):
        Path(f"corpus/{number}.txt").write_text(document)
    plan = text_plan("corpus")
    rows = all_rows(plan)
    documents = (
        np.median(np.ma.masked_less(rows["labels"], 6).filled(rows["labels"].max(1)[:, None]), 1) - 6
    ) // 200
    assert [key for key, _ in itertools.groupby(documents)] == [0, 1, 2]

    name = next(iter(plan.features))
    (part_folder(Store().features(name), 1) / "tokens.bin").write_bytes(b"cut")
    assert parts_to_extract(plan) == {name: [1]}
    np.testing.assert_equal(all_rows(plan), rows)


def test_a_file_that_is_one_long_line_is_read_in_pieces():
    Path("text8").write_text("word " * 4_000_000)
    tracemalloc.start()
    chars = sum(map(len, corpus.documents(Path("text8"))))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert chars == 20_000_000
    assert peak < 2_000_000

import json
from pathlib import Path

import numpy as np
import pytest
import soundfile

from stepbench.data import filter_banks, speech
from stepbench.data.manifests import entries
from stepbench.data.shards import part_folder, whole_shard
from stepbench.data.utterances import StoredUtterances
from stepbench.errors import InputError
from sweeps import extract_all, plan_experiment

TEXTS = {"a.wav": 'Größe, sagt "er"', "b c.flac": "甚至 出现"}


def chord(rate, seconds=1.0):
    time = np.arange(int(rate * seconds)) / rate
    return 0.2 * np.sin(2 * np.pi * 440 * time) + 0.1 * np.sin(2 * np.pi * 1800 * time)


def extract(path, **dataset):
    datasets = {"d": {"kind": "speech", "path": path, **dataset}}
    return extract_all(plan_experiment("conformer", datasets=datasets, settings={"data": "d"}))[0]


def test_features_follow_kaldis_recipe():
    samples = np.random.default_rng(0).normal(0, 0.1, 4000).astype(np.float32)
    frames = 32768 * np.lib.stride_tricks.sliding_window_view(samples.astype(float), 400)[::160]
    frames = frames - frames.mean(1, keepdims=True)
    frames = frames - 0.97 * np.concatenate([frames[:, :1], frames[:, :-1]], 1)
    power = abs(np.fft.rfft(frames * np.hanning(400) ** 0.85, 512)) ** 2
    mel = 1127 * np.log1p(np.array([20, 8000, *np.fft.rfftfreq(512, 1 / 16000)]) / 700)
    centres, spacing = np.linspace(mel[0], mel[1], 82, retstep=True)
    triangles = (1 - abs(mel[2:, None] - centres[1:-1]) / spacing).clip(min=0)
    np.testing.assert_allclose(filter_banks.from_samples(samples), np.log(power @ triangles), atol=0.02)


@pytest.mark.parametrize(
    ("name", "rate", "subtype", "channels"),
    [
        ("a.wav", 8000, "PCM_U8", 1),
        ("a.WAV", 44100, "PCM_24", 2),
        ("a.wav", 48000, "FLOAT", 6),
        ("a.flac", 22050, "PCM_16", 2),
    ],
)
def test_any_rate_depth_and_channel_count_gives_the_same_features(name, rate, subtype, channels):
    soundfile.write(name, np.tile(chord(rate)[:, None], channels), rate, subtype)
    found, expected = (
        filter_banks.from_file(Path(name), 60),
        filter_banks.from_samples(chord(16000).astype(np.float32)),
    )
    assert found.shape == (98, 80)
    loud = expected > expected.max() - 4
    np.testing.assert_allclose(found[loud], expected[loud], atol=0.1)


@pytest.mark.parametrize(
    "manifest",
    [
        "\n".join(
            json.dumps({"utt": "u", "feat": name, "feat_shape": [1], "text": text})
            for name, text in TEXTS.items()
        ),
        "\n\n".join(
            json.dumps({"input": [{"feat": name}], "output": [{"text": text}]})
            for name, text in TEXTS.items()
        ),
        'path,text\na.wav,"Größe, sagt ""er"""\nb c.flac,甚至 出现\n',
        "\ufeffMy corpus;;\r\n;;\r\nId;Text;Path\r\n"
        '1;"Größe, sagt ""er""";a.wav\r\n2;甚至  出现 ;b c.flac\r\n;;\r\n',
        'a.wav\tGro\u0308ße, sagt "er"\nb c.flac\t甚至 出现',
    ],
    ids=["raw", "formatted", "csv", "spreadsheet", "tsv"],
)
def test_every_form_of_a_manifest_gives_the_same_entries(manifest):
    Path("manifest").write_bytes(manifest.encode())
    assert {str(entry.path): entry.text for entry in entries(Path("manifest"), Path())} == TEXTS


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        ("path,text\na.wav,one, two", "row 2: has 3 fields"),
        ('path,text\na.wav,"one\nb.wav,two', "quote is not closed"),
        ('{"feat": "a.wav"}', "line 1: should be a JSON object"),
        ("path,duration\na.wav,1.5", "no `path` and `text` columns"),
        ('{"audio_filepath": "a.wav", "offset": 2.5, "text": "one"}', "line 1: has an `offset`"),
        ("just words", "no `path` and `text` columns"),
        ("path,text\ngone.wav,one", "no audio file was found"),
    ],
)
def test_an_ambiguous_manifest_is_refused(manifest, message):
    Path("manifest").write_text(manifest)
    with pytest.raises(InputError, match=message):
        extract("manifest")


def transcripts_in(files):
    for name, content in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(content)
    return [entry.text for entry in entries(Path(), Path())]


def test_a_folder_pairs_audio_with_its_transcripts():
    files = {
        "1/a.wav": "",
        "1/a.txt": "beside\n",
        "2/a.flac": "",
        "2/7.trans.txt": "a IN A LIST\n",
        "3/b.wav": "",
    }
    assert transcripts_in(files) == ["beside", "IN A LIST", ""]


def test_a_transcript_in_another_folder_counts_only_for_a_unique_stem():
    audio = dict.fromkeys(["1/a.wav", "2/a.wav", "2/b.wav", "2/c.wav"], "")
    texts = {"1/list.txt": "a of speaker one\nb listed\n", "txt/c.txt": "by name\n"}
    assert transcripts_in(audio | texts) == ["of speaker one", "", "listed", "by name"]


def test_two_transcripts_of_one_file_are_refused():
    with pytest.raises(InputError, match=r"different transcripts in phones\.txt and words\.txt"):
        transcripts_in({"a.wav": "", "phones.txt": "a W AH N\n", "words.txt": "a one\n"})


def test_unusable_utterances_are_named_and_counted():
    for name, seconds in {"good": 1, "wordy": 0.3, "short": 0.05, "hollow": 0, "long": 3, "mute": 1}.items():
        soundfile.write(f"{name}.wav", chord(16000, seconds), 16000)
    Path("empty.wav").touch()
    Path("noise.wav").write_text("not audio")
    names = ["good", "wordy", "short", "hollow", "long", "empty", "noise", "gone"]
    Path("m.csv").write_text("".join(f"{name}.wav,aaaa\n" for name in names) + "mute.wav,\n")
    shard = whole_shard(part_folder(extract("m.csv", max_seconds=2), 0))
    reasons = [
        "too long for CTC: 7",
        "too short",
        "too short",
        "max_seconds",
        "empty",
        "unreadable",
        "missing",
        "no transcript",
    ]
    assert shard.rows == 1
    assert all(part in reason for part, reason in zip(reasons, shard.skipped.values(), strict=True))


def test_parts_share_one_vocabulary_and_one_normalisation(monkeypatch):
    monkeypatch.setattr(speech, "PART_UTTERANCES", 9)
    utterances = StoredUtterances(extract(str(speech.SAMPLE), vocabulary="subwords", subwords=60))
    frames, tokens = zip(*(utterances[row] for row in range(16)), strict=True)
    np.testing.assert_allclose(np.concatenate(frames).mean(0), 0, atol=1e-4)
    np.testing.assert_allclose(np.concatenate(frames).std(0), 1, atol=1e-4)
    assert utterances.vocabulary == 62
    # "the run has ended" and "the report says ..." lie in different parts.
    assert tokens[1][0] == tokens[15][0] > 1

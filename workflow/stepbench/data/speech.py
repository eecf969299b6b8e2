"""Datasets of `kind: speech`.

A row is an utterance's `frame_counts` and `token_counts`. The `frames` and `tokens` of all rows lie end to
end. Each part's facts hold the sums from which the global mean and variance follow.
"""

import functools
import hashlib
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from stepbench.data import filter_banks
from stepbench.data.dataset import Dataset, Extraction, locate
from stepbench.data.files import File, fingerprint
from stepbench.data.manifests import Entry, entries
from stepbench.data.parallel import ordered_map
from stepbench.data.shards import Columns
from stepbench.errors import InputError
from stepbench.records import Values, write_whole
from stepbench.settings.base import Positive
from stepbench.store.installation import ROOT

PART_UTTERANCES = 8192
SAMPLE = ROOT / "config/samples/synthesised-speech/manifest.tsv"


class Source(Dataset):
    sample_note = "speech synthesised by eSpeak NG"

    path: str = Field(min_length=1, description="a manifest, or a folder of audio with transcripts")
    vocabulary: Literal["characters", "subwords"] = Field("characters", description="the units of the text")
    subwords: Annotated[int, Field(ge=10)] = Field(5000, description="how many there are, at most")
    max_seconds: Positive = Field(60, description="longer utterances are left out")

    @classmethod
    def sample(cls) -> "Source":
        return cls.model_construct(kind="speech", path="")

    def survey(self, folder: Path) -> tuple[Values, int]:
        if "subwords" in self.model_fields_set and self.vocabulary != "subwords":
            raise InputError("`subwords` belongs to `vocabulary: subwords`")
        texts, files, count = hashlib.sha256(), [], 0
        for entry in self._entries(folder):
            count += 1
            texts.update(f"{entry.text}\0{entry.path.is_file()}".encode(errors="replace"))
            if entry.path.is_file():
                files.append(File(str(entry.path), entry.path.stat().st_size))
        if not files:
            example = next(self._entries(folder), None)
            raise InputError(
                f"no audio file was found{f'; the first would be {example.path}' if example else ''}"
            )
        content = {"texts": texts.hexdigest(), "audio": fingerprint(Path(), files, by_name=False)}
        return content | self.model_dump(exclude={"kind", "path"}), -(-count // PART_UTTERANCES)

    def extract(self, job: Extraction) -> Iterator[Columns]:
        start = job.part * PART_UTTERANCES
        part = list(itertools.islice(self._entries(job.folder), start, start + PART_UTTERANCES))
        tokenizer = self._tokenizer(job)
        sums = np.zeros((2, filter_banks.MELS))
        read = functools.partial(filter_banks.from_file, max_seconds=self.max_seconds)
        found = ordered_map(read, (entry.path for entry in part), job.threads)
        for number, (entry, frames) in enumerate(zip(part, found, strict=True), 1):
            job.progress(number / len(part))
            tokens = tokenizer.encode(entry.text).ids
            if reason := frames if isinstance(frames, str) else _misfit(len(frames), tokens):
                name = (
                    entry.name if entry.name not in job.skipped else f"{entry.name} (entry {start + number})"
                )
                job.skipped[name] = reason
                continue
            assert not isinstance(frames, str)
            sums += [frames.sum(0, dtype=np.float64), np.square(frames, dtype=np.float64).sum(0)]
            yield {
                "frame_counts": np.array([len(frames)], np.int32),
                "token_counts": np.array([len(tokens)], np.int32),
                "frames": frames,
                "tokens": np.array(tokens, np.int32),
            }
        # One more token starts and ends a transcript.
        job.facts.update(
            vocabulary=tokenizer.get_vocab_size() + 1, sums=sums[0].tolist(), squares=sums[1].tolist()
        )

    def _entries(self, folder: Path) -> Iterator[Entry]:
        return entries(locate(folder, self.path) if self.path else SAMPLE, folder)

    def _tokenizer(self, job: Extraction) -> Any:
        """Loads the tokenizer, which the first part fits to all transcripts. BPE is deterministic."""
        from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

        if not (saved := job.home / "tokenizer.json").exists():
            by_subwords = self.vocabulary == "subwords"
            fresh = Tokenizer(models.BPE(unk_token="<unk>"))
            fresh.pre_tokenizer = pre_tokenizers.Metaspace(
                prepend_scheme="always" if by_subwords else "never"
            )
            fresh.decoder = decoders.Metaspace()
            size = self.subwords + 1 if by_subwords else 0
            trainer = trainers.BpeTrainer(
                vocab_size=size, special_tokens=["<blank>", "<unk>"], show_progress=False
            )
            texts = (entry.text for entry in self._entries(job.folder))
            fresh.train_from_iterator(
                texts if by_subwords else {letter for text in texts for letter in text}, trainer
            )
            write_whole(saved, fresh.to_str().encode())
        tokenizer = Tokenizer.from_file(str(saved))
        tokenizer.encode_special_tokens = True
        return tokenizer


def _misfit(frames: int, tokens: list[int]) -> str | None:
    if not tokens:
        return "it has no transcript"
    # CTC needs a blank between two equal tokens.
    needed = len(tokens) + sum(one == other for one, other in itertools.pairwise(tokens))
    room = filter_banks.subsampled(frames)
    return (
        f"the transcript is too long for CTC: {needed} steps, and the audio has {room}"
        if needed > room
        else None
    )

"""Datasets of `kind: text`."""

import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from pydantic import Field

from stepbench.data import corpus, hdf5, packing, tokenizer
from stepbench.data.dataset import Dataset, Extraction, locate
from stepbench.data.files import File, fingerprint, list_files
from stepbench.data.parallel import ordered_map
from stepbench.data.sentence_pairs import Pairing
from stepbench.data.shards import Columns
from stepbench.errors import InputError
from stepbench.records import Values

PART_BYTES = 256 * 2**20
CHUNK_CHARS = 2**19


class Source(Dataset):
    sample_note = "prose from Python's language reference"

    path: str = Field(min_length=1, description="a text file, NVIDIA's HDF5 shard, or a folder of either")
    tokenizer: str = Field("google-bert/bert-base-uncased", description="a hub name, a folder or a vocab.txt")

    @classmethod
    def sample(cls) -> "Source":
        return cls.model_construct(kind="text", path="", tokenizer="")

    def survey(self, folder: Path) -> tuple[Values, int]:
        if not self.path:
            return {"sample": hashlib.sha256("\0".join(_sample_documents()).encode()).hexdigest()}, 1
        files = self._files(folder)
        if hdf5.shards_among(locate(folder, self.path), files):
            return {"shards": fingerprint(locate(folder, self.path), files)}, len(_parts(files))
        vocabulary = [
            hashlib.sha256(file.read_bytes()).hexdigest()
            for file in tokenizer.local_files(self.tokenizer, folder)
        ]
        content = fingerprint(locate(folder, self.path), files)
        return {"text": content, "tokenizer": vocabulary or self.tokenizer}, len(_parts(files))

    def extract(self, job: Extraction) -> Iterator[Columns]:
        is_masked = self.path and hdf5.shards_among(locate(job.folder, self.path), self._files(job.folder))
        if job.shape.get("packed"):
            if is_masked:
                raise InputError("HDF5 shards hold BERT's masked pairs; give a decoder the text itself")
            yield from self._packed(job)
            return
        job.facts.update(vocabulary=0, padded=False)
        for rows in self._stored_pairs(job) if is_masked else self._fresh_pairs(job):
            job.facts["padded"] |= bool((rows["length"] < job.shape["seq_len"]).any())
            yield rows

    def _stored_pairs(self, job: Extraction) -> Iterator[Columns]:
        files = _parts(self._files(job.folder))[job.part]
        for number, file in enumerate(files, 1):
            for rows in hdf5.read(locate(job.folder, self.path) / file.name, **job.shape):
                largest = int(max(rows["tokens"].max(), rows["labels"].max()))
                job.facts["vocabulary"] = max(job.facts["vocabulary"], hdf5.VOCABULARY, largest + 1)
                yield rows
            job.progress(number / len(files))

    def _text(self, job: Extraction) -> tuple[Iterable[str], Any]:
        """Gives the documents, and their tokenizer."""
        if self.path:
            return self._documents(job), tokenizer.load(self.tokenizer, job.folder)
        return _sample_documents(), tokenizer.fitted(_sample_documents())

    def _packed(self, job: Extraction) -> Iterator[Columns]:
        documents, encoder = self._text(job)
        job.facts["vocabulary"] = max(encoder.get_vocab().values()) + 1
        encoding = packing.Encoding(encoder.to_str(), tokenizer.end_of_text(encoder))
        return packing.packed(ordered_map(encoding, _chunks(documents), job.threads), job.shape["seq_len"])

    def _fresh_pairs(self, job: Extraction) -> Iterator[Columns]:
        documents, encoder = self._text(job)
        specials = tokenizer.specials(encoder)
        job.facts["vocabulary"] = specials.vocabulary
        pairing = Pairing(encoder.to_str(), specials, job.shape["seq_len"], job.shape["predictions"])
        seeded = ((f"{job.part}/{number}", chunk) for number, chunk in enumerate(_chunks(documents)))
        yield from ordered_map(pairing, seeded, job.threads)

    def _files(self, folder: Path) -> list[File]:
        root = locate(folder, self.path)
        # A vocab.txt often lies beside the corpus, and is no part of it.
        own = {file.resolve() for file in tokenizer.local_files(self.tokenizer, folder)}
        names = {file.name for file in own}
        files = list_files(
            root, lambda name: Path(name).name not in names or (root / name).resolve() not in own
        )
        if not any(file.size for file in files):
            raise InputError(f"{root} holds no text")
        return hdf5.shards_among(root, files) or files

    def _documents(self, job: Extraction) -> Iterator[str]:
        files = _parts(self._files(job.folder))[job.part]
        total, done = max(1, sum(file.size for file in files)), 0

        def progress(bytes_read: int) -> None:
            job.progress((done + bytes_read) / total)

        for file in files:
            yield from corpus.documents(locate(job.folder, self.path) / file.name, progress)
            done += file.size


def _parts(files: list[File]) -> list[list[File]]:
    parts, size = list[list[File]](), PART_BYTES
    for file in files:
        if size >= PART_BYTES:
            parts.append([])
            size = 0
        parts[-1].append(file)
        size += file.size
    return parts


def _chunks(documents: Iterable[str]) -> Iterator[list[str]]:
    chunk, chars = list[str](), 0
    for document in documents:
        chunk.append(document)
        chars += len(document)
        if chars >= CHUNK_CHARS:
            yield chunk
            chunk, chars = [], 0
    if chunk:
        yield chunk


def _sample_documents() -> list[str]:
    from pydoc_data.topics import topics

    def is_prose(paragraph: str) -> bool:
        return paragraph[:1].isalpha() and paragraph.endswith((".", ":"))

    return [
        "\n".join(" ".join(paragraph.split()) for paragraph in text.split("\n\n") if is_prose(paragraph))
        for _, text in sorted(topics.items())
    ]

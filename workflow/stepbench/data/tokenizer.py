"""Loads a tokenizer and its special tokens from a hub name, a folder, a vocab.txt or a tokenizer.json."""

import json
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

from stepbench.data.dataset import is_hub_name, locate
from stepbench.errors import InputError

_FILES = ("tokenizer.json", "vocab.txt", "tokenizer_config.json")


class Specials(NamedTuple):
    cls: int
    sep: int
    mask: int
    vocabulary: int


def local_files(name: str, folder: Path) -> list[Path]:
    """Lists the files that define the tokenizer. A hub name has none."""
    path = locate(folder, name)
    if path.is_file():
        return [path]
    if path.is_dir():
        return _tokenizer_files(path)
    if not is_hub_name(name) or name.endswith((".txt", ".json")):
        raise InputError(f"tokenizer {path} does not exist; paths are relative to the config file")
    return []


def load(name: str, folder: Path) -> Any:
    files = local_files(name, folder) or _tokenizer_files(_download(name))
    try:
        if files[0].suffix == ".json":
            tokenizer = Tokenizer.from_str(files[0].read_text("utf-8-sig"))
        else:
            options = json.loads(files[-1].read_text("utf-8-sig")) if len(files) > 1 else {}
            # Not splitlines(): Unicode's other line separators are tokens in some vocabularies.
            lines = files[0].read_text("utf-8-sig").strip("\n").split("\n")
            tokenizer = wordpiece([line.strip(" \t") for line in lines], options.get("do_lower_case"))
    except Exception as error:  # tokenizers raises nothing narrower
        raise InputError(f"{files[0]} is not a tokenizer: {error}") from None
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def wordpiece(vocabulary: list[str], lowercase: bool | None = None) -> Any:
    """Builds a WordPiece tokenizer. By default it lower-cases if the vocabulary has no capital letter."""
    if "[UNK]" not in vocabulary:
        raise ValueError("a vocab.txt has one token per line, and [UNK] among them")
    if lowercase is None:
        lowercase = not any(re.match("(##)?[A-Z]", token) for token in vocabulary)
    ids = {token: number for number, token in enumerate(vocabulary)}
    tokenizer = Tokenizer(models.WordPiece(ids, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=lowercase)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    return tokenizer


def fitted(documents: Iterable[str]) -> Any:
    """Builds a tokenizer of all letters and repeated words. The library's trainer is not deterministic."""
    normalizer, splitter = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    words = Counter(
        word for text in documents for word, _ in splitter.pre_tokenize_str(normalizer.normalize_str(text))
    )
    letters = {letter for word in words for letter in word}
    pieces = letters | {f"##{letter}" for letter in letters} | {word for word in words if words[word] > 1}
    return wordpiece(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted(pieces)], lowercase=True)


def specials(tokenizer: Any) -> Specials:
    ids = tokenizer.get_vocab()
    for names in (("[CLS]", "[SEP]", "[MASK]"), ("<s>", "</s>", "<mask>")):
        if all(name in ids for name in names):
            return Specials(ids[names[0]], ids[names[1]], ids[names[2]], max(ids.values()) + 1)
    raise InputError("the tokenizer lacks [CLS], [SEP] or [MASK]; use one made for masked language models")


def end_of_text(tokenizer: Any) -> int:
    for name in (
        names := (
            "<|end_of_text|>",
            "<|endoftext|>",
            "<eos>",
            "</s>",
            "[SEP]",
            "<\uff5cend\u2581of\u2581sentence\uff5c>",
        )
    ):
        if (token := tokenizer.token_to_id(name)) is not None:
            return int(token)
    raise InputError(f"the tokenizer has no token that ends a document, such as {' or '.join(names[:2])}")


def _tokenizer_files(folder: Path) -> list[Path]:
    files = [folder / name for name in _FILES if (folder / name).is_file()]
    if not files or files[0].name == "tokenizer_config.json":
        raise InputError(f"{folder} holds neither tokenizer.json nor vocab.txt")
    return files


def _download(name: str) -> Path:
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, allow_patterns=list(_FILES)))
    except Exception as error:  # the hub's, the HTTP client's or the socket's
        raise InputError(
            f"tokenizer '{name}' is no file or folder, and its download failed: {str(error).splitlines()[0]}"
        ) from None

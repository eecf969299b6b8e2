"""Reads each utterance's file and text from a manifest, or from a folder of audio with transcripts."""

import csv
import itertools
import json
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, TextIO

from stepbench.data.files import list_files
from stepbench.errors import InputError

_AUDIO = (".wav", ".flac", ".ogg", ".opus", ".mp3", ".aiff", ".aif", ".sph", ".m4a")
_PATH_NAMES = (
    "feat",
    "path",
    "audio",
    "audio_filepath",
    "audio_path",
    "wav",
    "wav_filename",
    "file",
    "file_name",
    "filename",
)
_TEXT_NAMES = ("text", "transcript", "transcription", "sentence")
_SPHINX_LINE = re.compile(r"(?:<s>)?(.*?)(?:</s>)?\s*\((\S+)\)\s*")


class Entry(NamedTuple):
    name: str
    """The path as the manifest gives it."""
    path: Path
    text: str


def entries(source: Path, config_folder: Path) -> Iterator[Entry]:
    """Yields the utterances. A manifest's relative paths start from its folder, or else from the config's."""
    if not source.is_file():
        yield from (Entry(name, source / name, _tidy(text)) for name, text in _folder(source))
        return
    with _text(source) as file:
        is_json = file.read(4096).lstrip().startswith("{")
        file.seek(0)
        for name, text in _json_lines(file, source) if is_json else _table(file, source):
            given = Path(name.strip().replace("\\", "/")).expanduser()
            places = [source.parent / given, config_folder / given]
            yield Entry(name, next((place for place in places if place.exists()), places[0]), _tidy(text))


@contextmanager
def _text(path: Path) -> Iterator[TextIO]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            yield file
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None


def _tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


def _json_lines(file: TextIO, source: Path) -> Iterator[tuple[str, str]]:
    for number, line in enumerate(file, 1):
        if line.isspace():
            continue
        try:
            record = json.loads(line)
            # PaddleSpeech's formatted manifests nest both.
            fields = record["input"][0] | record["output"][0] if "input" in record else record
            name, text = (
                next(fields[key] for key in keys if key in fields) for keys in (_PATH_NAMES, _TEXT_NAMES)
            )
            if not isinstance(name, str) or not isinstance(text, str):
                raise TypeError
        except (ValueError, LookupError, TypeError, RuntimeError):
            raise InputError(
                f"{source}, line {number}: should be a JSON object with `feat` or `path`, and `text`"
            ) from None
        if fields.get("offset"):
            raise InputError(f"{source}, line {number}: has an `offset`; give each utterance its own file")
        yield name, text


def _table(file: TextIO, source: Path) -> Iterator[tuple[str, str]]:
    head = list(itertools.islice(file, 20))
    layouts = (_layout(list(csv.reader(head, delimiter=mark)), mark) for mark in "\t;|,")
    if (layout := next((layout for layout in layouts if layout), None)) is None:
        raise InputError(
            f"{source} has no `path` and `text` columns; name them so in a header, "
            "or give rows of an audio file and its text without one"
        )
    mark, first, path_at, text_at, width = layout
    # Tab-separated corpora leave quotes unescaped, even unbalanced, so each line stands alone there.
    lines = itertools.chain(head, file)
    rows = (
        (_tab_separated(line) for line in lines)
        if mark == "\t"
        else csv.reader(lines, delimiter=mark, strict=True)
    )
    number = 0
    try:
        for number, row in enumerate(rows, 1):
            if number <= first or not "".join(row).strip():
                continue
            if len(row) <= max(path_at, text_at) or "".join(row[width:]).strip():
                cure = "take tabs out of the text" if mark == "\t" else f'put text with {mark} in "quotes"'
                hint = f"; {cure}, or name every column in a header" if len(row) > width else ""
                raise InputError(f"{source}, row {number}: has {len(row)} fields, not {width}{hint}")
            yield row[path_at], row[text_at]
    except csv.Error as error:
        raise InputError(f"{source}, row {number + 1}: a quote is not closed or doubled ({error})") from None


def _tab_separated(line: str) -> list[str]:
    fields = line.rstrip("\r\n").split("\t")
    return [
        field[1:-1].replace('""', '"') if re.fullmatch(r'"([^"]|"")*"', field) else field for field in fields
    ]


def _layout(rows: list[list[str]], mark: str) -> tuple[str, int, int, int, int] | None:
    """Finds a table's delimiter, its number of leading rows, its path and text columns, and its width."""
    for number, row in enumerate(rows):
        cells = [cell.strip().lower() for cell in row]
        found = [
            [cells.index(name) for name in names if name in cells] for names in (_PATH_NAMES, _TEXT_NAMES)
        ]
        if all(found):
            return mark, number + 1, found[0][0], found[1][0], len(cells)
        if len(cells) > 1 and cells[0].endswith(_AUDIO):
            # Under a header of unknown names, the second column could be anything, such as a duration.
            has_header = any(len(above) > 1 and above[0] and above[1] for above in rows[:number])
            return None if has_header else (mark, number, 0, 1, 2)
    return None


def _folder(root: Path) -> Iterator[tuple[str, str]]:
    """Yields each audio file's transcript: a text file of the same name, or a line with its stem in another.

    It may lie in another folder than the audio only if no other audio file has that stem.
    """
    names = [file.name for file in list_files(root)]
    audio = {Path(name).with_suffix("") for name in names if name.lower().endswith(_AUDIO)}
    stems = Counter(path.name for path in audio)
    beside, listed = dict[Path, str](), defaultdict[str, list[tuple[Path, str]]](list)
    for name in map(Path, names):
        if name.suffix.lower() not in (".txt", ".lab") and name.name not in ("text", "transcription"):
            continue
        with _text(root / name) as file:
            if name.with_suffix("") in audio:
                beside[name.with_suffix("")] = file.read()
            elif name.stem in stems:
                listed[name.stem].append((name, _tidy(file.read())))
            else:
                for line in file:
                    sphinx, (stem, _, text) = _SPHINX_LINE.fullmatch(line), _tidy(line).partition(" ")
                    stem, text = (sphinx[2], sphinx[1]) if sphinx and sphinx[2] in stems else (stem, text)
                    listed[stem].append((name, _tidy(text)))
    for path in (Path(name) for name in names if name.lower().endswith(_AUDIO)):
        if path.with_suffix("") in beside:
            yield str(path), beside[path.with_suffix("")]
            continue
        near = [(file, text) for file, text in listed[path.stem] if file.parent == path.parent]
        files = {text: file for file, text in near or (listed[path.stem] if stems[path.stem] == 1 else [])}
        # A bare list of stems says nothing.
        files.pop("", None)
        if len(files) > 1:
            places = " and ".join(dict.fromkeys(map(str, files.values())))
            raise InputError(f"{root / path} has different transcripts in {places}; keep one")
        yield str(path), next(iter(files), "")

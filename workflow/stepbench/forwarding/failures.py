"""Shows a failure's exception and frames, without the values that the run was given or has read."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import yaml

from stepbench.forwarding.commands import Value
from stepbench.store.masking import hiding, secrets_in

Hide = Callable[[str], str]
_SHORTEST, _LARGEST_FILE_BYTES, _MOST_FILES = 4, 2**18, 1000
_RANK = r"(\[rank\d+\]: ?)?"
_OPENING = re.compile(
    rf"{_RANK}[ |+]*(.{{0,40}}\(most recent call (last|first)\):|Fatal Python error: [\w ]+)"
)
_FRAME = re.compile(rf'{_RANK}[ |]+File "[^"]*", line \d+(,? in [\w<>.]+)?')
_EXCEPTION = re.compile(rf"{_RANK}[\w.]*(Error|Exception)(: .*)?")
_ANY_EXCEPTION = re.compile(rf"{_RANK}[A-Za-z_][\w.]*(: .*)?")
_MESSAGE_BEGINS = re.compile(
    r"(?:(?:exit status \d+|\(signal \d+\)): (?:\[rank\d+\]: ?)?(?:[\w.]+: )?|(?:Error|Exception)(?:: |\())"
)
_IN_A_FILE = re.compile(
    r"""(?m)"([^"\n]*)"(?![ ]*:) | '([^'\n]*)'(?![ ]*:) | "[^"\n]*" | '[^'\n]*'[ ]*:
    | ^[ \t]*(?:export[ ]|-[ ])?["']?[\w.-]+["']?[ \t]*[:=][ \t]*([^\n]+?)[ \t]*(?:[ ]\#[^\n]*)?$
    | ^[ \t]*-[ ]([^\n]+) | password[ ]+(\S+)""",
    re.VERBOSE,
)
"""Matches a value in YAML, JSON, TOML, an INI file, a `.env` or a `.netrc`. A key is left readable."""
_CONSTANT = re.compile(r"""(?m)^[ \t]*(?:[A-Z_\d]+[ ]*=|["']\w+["']:)[ ]*["']([^"'\s]+)["']""")
"""Matches a string constant in a Python file that holds settings."""
_SEPARATORS = re.compile(r"""[\s:;,@=&?"'\[\]{}]+""")


def excerpt(lines: list[str], hide: Hide) -> list[str]:
    """Gives the tracebacks in a log, without their lines of source. Nothing else that was printed is kept."""
    kept, follows_a_frame = [], False
    for line in (each.rstrip() for each in lines):
        if _OPENING.fullmatch(line) or _FRAME.fullmatch(line):
            kept.append(line)
            follows_a_frame = True
        elif _EXCEPTION.fullmatch(line) or (follows_a_frame and _ANY_EXCEPTION.fullmatch(line)):
            begins = re.match(rf"{_RANK}[\w.]*", line)
            assert begins
            kept.append(begins[0] + hide(line[begins.end() :]))
            follows_a_frame = False
    return kept


def with_masked_message(reason: str, hide: Hide) -> str:
    """Masks the part of one of our sentences that quotes the program."""
    begins = _MESSAGE_BEGINS.search(reason)
    return reason[: begins.end()] + hide(reason[begins.end() :]) if begins else reason


def hiding_values(values: Iterable[Value], files: Iterable[Path] = ()) -> Hide:
    """Gives a function that masks the values, their parts, and the values in those files."""
    texts: set[str] = set()
    for value in (*values, *(each for file in list(files)[:_MOST_FILES] for each in _values_in(file))):
        if not value.is_plain:
            texts |= {
                value.text,
                *(each for each in _parts(value.text) if not Value(value.name, each).is_plain),
            }
    hide = hiding(each for each in texts if len(each) >= _SHORTEST)
    return lambda text: _without_a_cut_end(hide(text), texts)


def _parts(text: str) -> list[str]:
    """Splits a value, since a program may print only the password of a login or the path of an address."""
    parts = _SEPARATORS.split(text)
    if "://" in text:
        parts += text.partition("://")[2].split("/", 1) + text.split("/")[-1:]
    # The words of a sentence are no secrets.
    return [each for each in parts if " " not in text or not each.strip(".!").isalpha()]


def _without_a_cut_end(text: str, values: set[str]) -> str:
    """Masks the start of a value, where a message was shortened in the middle of it."""
    for cut in re.findall(r"""([^\s"'=(]{8,}?)(?:\.\.\.|…|$)""", text):
        if any(value.startswith(cut) for value in values):
            text = hiding([cut])(text)
    return text


def _values_in(file: Path) -> Iterator[Value]:
    with suppress(OSError):
        if not file.is_file() or file.stat().st_size > _LARGEST_FILE_BYTES:
            return
        if "\0" in (text := file.read_text(encoding="utf-8-sig", errors="replace")):
            return
        yield from (Value("secret", each) for each in secrets_in("", text))
        if file.suffix == ".py":  # Its other strings are the messages themselves.
            yield from (Value("", each) for each in _CONSTANT.findall(text))
            return
        if file.suffix in (".yaml", ".yml"):
            with suppress(yaml.YAMLError):
                yield from (
                    Value("", each) for node in yaml.compose_all(text) for each in _scalars(node, set())
                )
        for match in _IN_A_FILE.finditer(text):
            if match.lastindex:
                yield Value("", match[match.lastindex].strip("\"',"))
        # A file of a few words may be a password. The plain words of a longer one, such as a text, are not.
        words = text.split()
        for word in (re.sub(r"^[^:=]*[:=](?!//|=*$)", "", each) for each in words if not each.endswith(":")):
            if len(words) <= 3 or any(each.isdigit() for each in word):
                yield Value("", word)


def _scalars(node: yaml.Node, visited: set[int]) -> Iterator[str]:
    """Yields a YAML node's values, without keys. An anchor can repeat a node, even inside itself."""
    if id(node) in visited:
        return
    visited.add(id(node))
    if isinstance(node, yaml.ScalarNode):
        yield node.value.strip()
        return
    for each in node.value:
        yield from _scalars(each[1] if isinstance(node, yaml.MappingNode) else each, visited)

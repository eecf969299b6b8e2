"""Keeps known secrets out of everything that is stored. A secret is known by its name or by its shape.

That can never find them all. What people forward rests on `stepbench.forwarding`, which shows only
what is needed.
"""

import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from functools import cache, lru_cache
from typing import Any, TypeVar, cast
from urllib.parse import quote, quote_plus, unquote

from msgspec import Struct
from msgspec.structs import force_setattr, replace

MASK = "***"
T = TypeVar("T")

_SHORTEST, _SHORTEST_INSIDE_A_WORD = 4, 12
_STRUCTURE = re.compile(
    "id|point|run_id|kind|status|state|layout|started|finished|jobs|card|continues|with_it|without_it|needs"
    "|blocked_by|key|work|maths"
)
"""Matches the fields of records that hold ids, and never a user's text."""

# Names are compared as lower-case words, joined by "_".
_SECRET_NAME = re.compile(
    r"(token|secrets?|passphrase|credentials?|authorization|(^|_)(pw|pwd|pat|auth|cookie)|_pass"
    r"|(api|access|secret|private|auth|license|account|signing|ssh|wandb)_?keys?)$"
    r"|web_?hook|passw(or)?d|(^|_)secret_"
)
_HARMLESS_NAME = re.compile(
    r"^(use|no)_|(^|_)(path|file|dir|sock|timeout|(pad|eos|bos|unk|sep|cls|mask|per|ms|max|compiler)_(token|pass))$"
)
_HARMLESS_VALUE = re.compile(
    r"(?i:true|false|none|null|yes|no|on|off|auto)|[01]?|\*+|-?\d+\.\d+|\$?\{+\w*\}+|\$[A-Z_]+|\$\(.*|<.*>|\(.*"
    r"|(~|\.\.?)?/[a-z\d_/.-]*|/[\w/-]*\.[\w./-]+"
)
_NAMED = re.compile(
    r"""(?<![\w./-])(?P<name>[\w./-]++)
    (?:(?:["']\]?)?[ ]?=(?!=)[ ]?|["'][:,][ ]?(?=["'])|(?P<space>[ ]))(?P<quote>["'])?
    (?=(?P<value>(?(quote)(?!Bearer[ ])[^"'\n]{1,500}|[^-\s"'&,;)][^\s"'&,;)]{0,500})))""",
    re.VERBOSE,
)
_SHAPES = re.compile(
    r"""(?<![\w-])((?:hf_|gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|sk-|AKIA|eyJ)(?=[\w-]*?[a-zA-Z\d]{12})[\w.-]{16,})
    | ://[^\s/:@"']*+:(?!\d+[/?])([^\s/"']+)@(?!sha256:) | ://(?:hooks\.[\w.-]++|[\w./-]{1,80}?/webhooks)/([^\s"'<>),]+)
    | Bearer[ ]([\w.~+/=-]{4,}) | BEGIN[ A-Z]{1,12}KEY-----\s*+([\w+/=\s\\]+[\w=])""",
    re.VERBOSE,
)


@lru_cache(maxsize=1 << 16)
def is_a_secret_name(name: str) -> bool:
    # A label or a kernel's signature can be a dict's key, but it is no name.
    if "=" in name or "(" in name:
        return False
    words = "_".join(re.findall(r"[A-Z][A-Z\d]*(?![a-z])|[A-Z]?[a-z][a-z\d]*", name[-80:])).lower()
    words = words.rstrip("0123456789")
    is_a_key = name.isupper() and words.endswith("_key")
    return bool(is_a_key or _SECRET_NAME.search(words)) and not _HARMLESS_NAME.search(words)


@lru_cache(maxsize=1 << 16)
def secrets_in(name: str, text: str) -> tuple[str, ...]:
    """Finds the secrets in a text that stands under a name, such as a variable's or a flag's."""
    flag, _, given = text.partition("=") if re.match(r"--[\w-]+=(?!.* -)", text) else ("", "", "")
    found = [(name, text), (flag, given), *((each["name"], each["value"]) for each in _named(text))]
    named = [value for under, value in found if is_a_secret_name(under) and not _is_harmless(under, value)]
    shaped = [match[match.lastindex or 0] for match in _SHAPES.finditer(text)]
    return tuple(value for value in (*named, *shaped) if not _HARMLESS_VALUE.fullmatch(value))


def _named(text: str) -> list[re.Match[str]]:
    """Finds the pairs of a name and a value in a text. Only a flag's value follows a space."""
    return [each for each in _NAMED.finditer(text) if not each["space"] or each["name"].startswith("-")]


def _is_harmless(name: str, value: str) -> bool:
    """Says whether a secret name misleads: a token may be one of a text, and PWD the working folder."""
    is_of_a_text = name.lower().endswith("token") and bool(re.fullmatch(r"-?\d{1,6}", value))
    return is_of_a_text or (name.strip("-") == "PWD" and value.startswith("/"))


def hiding(values: Iterable[str]) -> Callable[[str], str]:
    """Returns a function that masks each value in a text, in the ways in which a program may print it."""
    forms: set[str] = set()
    for value in values:
        raw = value.encode(errors="replace")
        forms |= {line for line in value.splitlines() if "-----" not in line}
        forms |= {value, unquote(value), repr(value)[1:-1], json.dumps(value)[1:-1]}
        forms |= {
            quote(raw),
            quote(raw, safe=""),
            quote_plus(raw),
            json.dumps(value, ensure_ascii=False)[1:-1],
        }
    longest_first = sorted((form for form in forms if form.strip(" *")), key=len, reverse=True)

    def hide(text: str) -> str:
        for form in longest_first:
            if form in text and len(form) >= _SHORTEST_INSIDE_A_WORD:
                text = text.replace(form, MASK)
            elif form in text:
                text = re.sub(rf"(?<![\w-])(?<!\w\.){re.escape(form)}(?!\w|\.\w)", MASK, text)
        return text

    return hide


def _rewritten(value: Any, name: str, change: Callable[[str, str], str]) -> Any:
    """Gives a deep copy, with each string replaced by `change(the name it stands under, the string)`."""
    if isinstance(value, str):
        return change(name, value)
    if isinstance(value, dict):
        copy = value.copy()
        for key, item in value.items():
            under = name if is_a_secret_name(name) else str(key)
            if type(item) is int and is_a_secret_name(under) and change(under, str(item)) == MASK:
                copy[key] = MASK
            elif not isinstance(item, int | float):
                copy[key] = _rewritten(item, under, change)
        return copy
    if isinstance(value, Struct):
        record = replace(value)
        for field, holds_an_id in _fields(type(value)):
            if not isinstance(item := getattr(value, field), int | float | None):
                force_setattr(record, field, _rewritten(item, field, _unchanged if holds_an_id else change))
        return record
    if not isinstance(value, list | tuple):
        return value
    if {*map(type, value)} <= {int, float, bool, type(None)}:
        return value[:]
    flags = ["", *(each if isinstance(each, str) and each.startswith("-") else "" for each in value)]
    items = [
        _rewritten(each, name if own else flag or name, change)
        for each, flag, own in zip(value, flags, flags[1:], strict=False)
    ]
    return getattr(value, "_make", type(value))(items)


@cache
def _fields(record: type[Struct]) -> list[tuple[str, bool]]:
    return [(field, bool(_STRUCTURE.fullmatch(field))) for field in record.__struct_fields__]


def _unchanged(name: str, text: str) -> str:
    return text


class Secrets:
    """Learns the secrets in the environment and in the sources, and masks them wherever they turn up."""

    def __init__(self, *sources: object) -> None:
        found: set[str] = set()

        def learn(name: str, text: str) -> str:
            found.update(secrets_in(name, text))
            return text

        _rewritten([dict(os.environ), *sources], "", learn)
        self.values = {each for each in found if len(each) >= _SHORTEST}
        hide = hiding(self.values)
        self._masked = cache(
            lambda name, text: hide(hiding(own)(text) if (own := secrets_in(name, text)) else text)
        )

    def mask(self, value: T) -> T:
        """Gives a deep copy without secrets. In a dict, an integer under a secret name becomes MASK too."""
        return cast(T, _rewritten(value, "", self._masked))


def masked(value: T, *sources: object) -> T:
    return Secrets(value, *sources).mask(value)


def masked_by_name(variables: Mapping[str, str]) -> dict[str, str]:
    """Masks the variables that hold secrets. It feeds run ids, so it never looks at the environment."""
    return {name: MASK if secrets_in(name, str(value)) else value for name, value in variables.items()}

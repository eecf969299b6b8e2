"""What must never be written for people. A secret is known by its name, its shape or its value."""

import json
import os
import re
import string
from bisect import bisect
from collections.abc import Callable, Iterator, Mapping
from functools import cache, lru_cache
from typing import Any, Literal, TypeVar, cast
from urllib.parse import quote, quote_plus, unquote

from msgspec import Struct
from msgspec.structs import force_setattr, replace

MASK = "***"
T = TypeVar("T")
Span = tuple[int, int]

_SHORTEST, _SHORTEST_CUT, _SHORTEST_INSIDE_A_WORD = 4, 8, 12
_NEVER_SECRET = {float, bool, type(None)}
_NUMBERS = {int, *_NEVER_SECRET}
_STRUCTURE = re.compile(
    "id|point|run_id|kind|status|state|layout|started|finished|jobs|card|continues|with_it|without_it|needs"
    "|blocked_by|key|work|maths"
)

# Names are compared as lower-case words, joined by "_".
_HARMLESS_NAME = re.compile(
    r"(^|_)(path|file|dir|sock|ids?|name|type|len|length|size|count|timeout|retries|error|hash|sha"
    r"|(cache|sort|partition|public)_key)$"
)
_TERM_OF_ART = re.compile(
    r"(^|_)(pad|padding|eos|bos|eot|eod|unk|sep|cls|mask|blank|special|start|end|stop|first|last|next|new|image"
    r"|audio|per|ms|s|sec|max|min|num|unexpected|text|label|input|output|target|metric|primary|compiler|fusion"
    r"|forward|backward|parity|single|multi|one|two)_(token|key|pass)$"
)
_SECRET_NAME = re.compile(
    r"(token|secrets?|passphrase|credentials?|authorization|(ssh|db)pass|(^|_)(pwd|pat|auth|cookie)"
    r"|_pass|(api|access|secret|private|auth|license|master|account|signing|encryption|ssh|wandb)_?keys?"
    r"|(api|access|auth|hf)_tokens)$|web_?hook|passw(or)?d|(^|_)secret_"
)
_DOUBTFUL_NAME = re.compile(r"(^|_)(token|key|apikey|pass|credentials?|auth|creds)\d*(_|$)")
_COUNT_OR_ID = re.compile(r"-?\d{1,6}")
_QUERY_NAME = re.compile(r"(?i)key|pass|jwt|sig|(x-\w+-)?signature")
_HARMLESS_VALUE = re.compile(
    r"(?i:true|false|none|null|yes|no|on|off|auto|unset|required|option|flag|argument|to|is|or|and)|[01]?|\*+"
    r"|-?\d+\.\d+(e-?\d+)?|%s|\$?\{\{? ?[\w.]* ?\}?\}|\$[A-Z_][A-Z\d_]*|\$\w{0,30}(token|key|secret|password)"
    r"|\$\(.*|<[^<>]*>|\[[A-Z]*\]|(\((\?|\[|\\|\.[*+])|\\[sdS]).*"
    # A key in base64 can start with a slash too, but it has capitals and no dot.
    r"|(~|\.\.?)/[\w./-]*|/[a-z\d_/-]*|/[\w/-]*\.[\w./-]+|[\w./-]+\.(json|pem|txt|ya?ml)"
)
_RANDOM = re.compile(r"(?<![a-zA-Z\d])(?=[a-zA-Z]*+\d)(?=\d*+[a-zA-Z])[a-zA-Z\d]{12}")

# Each pattern is bounded, or can start only once in a run of the characters that it eats: none is quadratic.
_NAMED = re.compile(
    r"""(?<![\w./-])(?P<name>[\w./-]++)
    (?P<link>(?:\\?["']\]?)?[ ]?(?:=(?!=)|:(?!:))[ \t]*+ | ["'],[ ]?(?=["']) | [ \t]++(?=[^-\s]))""",
    re.VERBOSE,
)
_VALUE = re.compile(
    r"""(?:b?(?P<quote>\\?["']))?(?P<scheme>(?i:bearer|basic|token)[ ])?
    (?P<value>(?(quote)(?:(?!(?P=quote))(?:\\.|.))*
    |(?:\$?\{\w*\}|<[^<>\n]{0,40}>|\[[A-Z]*\]|[^\s"'`&,;)\]}]|[&,;)\]}](?=\w)(?![\w.-]{1,40}=))*))""",
    re.VERBOSE,
)
_FLAG = re.compile(r"--?[a-zA-Z][\w.-]*")
_CODE = re.compile(r"(args|self|os|cfg|config)\.|[{\[]|[\w.]+\($")
_SHAPES = re.compile(
    r"""(?<![a-zA-Z\d])(
        (?:hf|api_org|gh[pousr]|npm|gsk|[sr]k_live)_[a-zA-Z\d]{20,} | sk-[a-zA-Z\d]{20}[\w-]*
        | (?:github_pat_|glpat-|xox[abeprs]-|sk-(?:proj|ant|or|svcacct)-|wandb_v1_|nvapi-|pypi-Ag)[\w-]{16,}
        | A[KS]IA[A-Z\d]{16,} | (?:AIza|ya29\.)[\w-]{30,} | \d{8,10}:AA[\w-]{30,}
        | (?<![_-])eyJ[\w-]{8,}+\.[\w.-]{8,})
    | BEGIN[ A-Z]{1,12}PRIVATE[ ]KEY-----(?:\s|\\n)*+((?:[\w+/=:,\s\\]|-(?!-))*[\w=])
    | ://[^\s/:@"'\[]*+:(?!\d+[/?])([^\s/"']+|(?:[^\s/"'@]|/(?!/))+)@(?!sha256:)
    | ://(?=[a-zA-Z]*+\d)([a-zA-Z\d]{20,}+):?@
    | (?:postgres|postgresql|mysql|redis|mongodb|amqp)(?:\+\w{1,12})?://[^\s/:@"']*+:(\d++/[^\s"'@]{1,200})@
    | (?:://(?:hooks\.[\w.-]++|webhook\.site|hc-ping\.com|ntfy\.sh)/|://api\.telegram\.org/bot|/with/key/)
        ([^\s"'<>),]+)
    | (?:https?://[^\s/"']++|url:[ ])/(?=(?:[^\s"':]{0,200}/)?(?:hooks?/|webhook))([^\s"'<>),]+)
    | Bearer[ ](?=[a-zA-Z._-]*+\d)([\w.~+/=-]{12,}) | Cookie:[ ](\w+=[^\n"']+)
    | wandb[ ]login[ ](?:--\w+[ ])?([\w-]{40,})
    | curl[ ][^\n]{0,200}?(?:-u|--user)[ ]["']?[\w.@-]*+:([^\s"']+)""",
    re.VERBOSE,
)
_WORD_START, _WORD_END = re.compile(r"(?<!\w)(?<!\d\.)"), re.compile(r"(?!\w|\.\d)")
_CUT = re.compile(r"$|\.\.\.|…", re.MULTILINE)


@lru_cache(maxsize=1 << 16)
def _secrecy(name: str) -> Literal["harmless", "doubtful", "secret"]:
    parts = re.findall(r"[A-Z][A-Z\d]*(?![a-z])|[A-Z]?[a-z][a-z\d]*", name[-80:])
    words = "_".join(parts).lower().rstrip(string.digits)
    # A label or a kernel's signature can be a dict key, but it is no name.
    if _HARMLESS_NAME.search(words) or "=" in name or "(" in name:
        return "harmless"
    if _SECRET_NAME.search(words) or (name.isupper() and words.endswith("_key")):
        return "doubtful" if words.startswith(("use_", "no_")) or _TERM_OF_ART.search(words) else "secret"
    return "doubtful" if _DOUBTFUL_NAME.search(words) else "harmless"


def _is_secret(name: str, value: str) -> bool:
    """Under a doubtful name, such as `comet_key`, only a value that looks random is one."""
    secrecy = _secrecy(name)
    is_folder = value.startswith("/") and name.strip("-").upper() == "PWD"
    is_of_text = name.lower().endswith("token") and _COUNT_OR_ID.fullmatch(value)
    if secrecy == "harmless" or is_folder or is_of_text or _HARMLESS_VALUE.fullmatch(value):
        return False
    return secrecy == "secret" or bool(_RANDOM.search(value))


def _named_spans(text: str) -> Iterator[Span]:
    done = 0
    for named in _NAMED.finditer(text):
        name, link, start = named["name"], named["link"].strip(), named.end()
        is_flag = name.startswith("-")
        if start < done or name.startswith("//") or not (is_flag or link.endswith(("=", ":"))):
            continue
        if text.endswith(("?", "&"), 0, named.start()) and _QUERY_NAME.fullmatch(name):
            name = "secret"
        # Judged by its start, so that a long harmless value is not read again for each name inside it.
        if _secrecy(name) == "harmless" or not (head := _VALUE.match(text, start, start + 120)):
            continue
        value = head["value"]
        is_help = value == name.strip("-").replace("-", "_").upper()
        is_code = not head["quote"] and not is_flag and (value == name or _CODE.match(value))
        is_sentence = not head["quote"] and value.isalpha() and text.startswith(" ", head.end())
        is_prose = link == ":" and not head["scheme"] and (name.lower() == "token" or is_sentence)
        if is_help or is_code or (is_prose and not _RANDOM.search(value)) or not _is_secret(name, value):
            continue
        start, done = (_VALUE.match(text, start) or head).span("value")
        yield start, done
        if is_flag and named.start() == 0 and link == "=" and not head["quote"] and " -" not in text:
            # One item of an argument list, whose value may hold any character.
            yield start, len(text)


@lru_cache(maxsize=1 << 16)
def _spans(name: str, text: str) -> tuple[Span, ...]:
    """Where the secrets are that a name or a shape gives away."""
    shaped = [match.span(match.lastindex or 0) for match in _SHAPES.finditer(text)]
    spans = [(start, end) for start, end in shaped if not _HARMLESS_VALUE.fullmatch(text, start, end)]
    return (*spans, *_named_spans(text), *([(0, len(text))] if _is_secret(name, text) else []))


@lru_cache(maxsize=1 << 10)
def _forms(secret: str) -> frozenset[str]:
    """The ways in which a program may print it."""
    # Only a URL's path is its own: the start is shared with ordinary URLs, which would seem cut short.
    secret = re.sub(r"^(https?://([^/]*/(?=.{12}))?|(?i:bearer|basic|token) )", "", secret.strip())
    parts = {secret, unquote(secret)}
    parts |= {
        line.strip() for line in secret.splitlines() if len(line) >= _SHORTEST_CUT and "-----" not in line
    }
    parts |= {last for last in secret.split("/")[1:][-1:] if _RANDOM.search(last)}
    forms: set[str] = set()
    for part in parts:
        if len(part) >= _SHORTEST and MASK not in part and not _HARMLESS_VALUE.fullmatch(part):
            raw = part.encode(errors="replace")
            forms |= {part, quote(raw), quote(raw, safe=""), quote_plus(raw), repr(part)[1:-1]}
            forms |= {json.dumps(part, ensure_ascii=escaped)[1:-1] for escaped in (True, False)}
    return frozenset(forms)


@cache
def _fields(record: type[Struct]) -> list[tuple[str, bool]]:
    return [(field, bool(_STRUCTURE.fullmatch(field))) for field in record.__struct_fields__]


def _unchanged(name: str, text: str) -> str:
    return text


def _adds_up(items: Any) -> bool:
    """The quickest proof that every item is a number."""
    try:
        return sum(items) is not None
    except (TypeError, OverflowError):
        return False


def _rewritten(value: Any, name: str, change: Callable[[str, str], str]) -> Any:
    """A deep copy, with each string replaced by `change(the name it stands under, the string)`."""
    if isinstance(value, str):
        return change(name, value)
    if isinstance(value, dict):
        copy = value.copy()
        inherits = _secrecy(name) == "secret"
        for key, item in value.items():
            if (kind := type(item)) in _NEVER_SECRET:
                continue
            under = name if inherits else key if type(key) is str else ""
            if kind is not int:
                copy[key] = change(under, item) if kind is str else _rewritten(item, under, change)
            elif _secrecy(under) == "secret" and change(under, str(item)) == MASK:
                copy[key] = MASK
        return copy
    if isinstance(value, Struct):
        record = replace(value)
        for field, is_structure in _fields(type(value)):
            if type(item := getattr(value, field)) not in _NUMBERS:
                force_setattr(record, field, _rewritten(item, field, _unchanged if is_structure else change))
        return record
    if not isinstance(value, (list, tuple)):
        return value
    if not value or (type(value[0]) in _NUMBERS and _adds_up(value)):
        return value[:]
    items, flag = [], ""
    for item in value:
        is_flag = isinstance(item, str) and item.startswith("-") and _FLAG.fullmatch(item)
        items.append(_rewritten(item, name if is_flag else flag or name, change))
        flag = item if is_flag else ""
    return getattr(value, "_make", type(value))(items)


class Secrets:
    """The secret values of the environment and of the sources."""

    def __init__(self, *sources: object) -> None:
        self._forms_by_start: dict[str, set[str]] = {}
        self._masked = cache(self._mask_text)
        _rewritten([dict(os.environ), *sources], "", cache(self._learn))

    def mask(self, value: T) -> T:
        """A deep copy without secrets. In a dict, a whole number under a secret name becomes MASK too."""
        return cast(T, _rewritten(value, "", self._masked))

    def _learn(self, name: str, text: str) -> str:
        for start, end in _spans(name, text):
            for form in _forms(text[start:end]):
                self._forms_by_start.setdefault(form[:_SHORTEST], set()).add(form)
        return text

    def _learned_spans(self, text: str) -> Iterator[Span]:
        known, done = self._forms_by_start, 0
        starts = [at for at in range(len(text) if known else 0) if text[at : at + _SHORTEST] in known]
        cuts = [cut.start() for cut in _CUT.finditer(text)] if starts else []
        for start in starts:
            for form in known[text[start : start + _SHORTEST]] if start >= done else ():
                end = start + len(form)
                if not text.startswith(form, start):
                    end = cuts[bisect(cuts, start)]
                    if not (_SHORTEST_CUT <= end - start < len(form) and form.startswith(text[start:end])):
                        continue
                is_word = _WORD_START.match(text, start) and _WORD_END.match(text, end)
                if is_word or len(form) >= _SHORTEST_INSIDE_A_WORD:
                    done = max(done, end)
                    yield start, end

    def _mask_text(self, name: str, text: str) -> str:
        # Masking can bare another secret as a whole word, and a second call must find nothing to do.
        while spans := sorted([*_spans(name, text), *self._learned_spans(text)]):
            kept, done = [], 0
            for start, end in spans:
                if start >= done:
                    kept.append(text[done:start])
                done = max(done, end)
            before, text = text, MASK.join([*kept, text[done:]])
            if text == before:
                break
        return text


def masked(value: T, *sources: object) -> T:
    return Secrets(value, *sources).mask(value)


def masked_by_name(variables: Mapping[str, str]) -> dict[str, str]:
    """It feeds run ids, so it never looks at the environment."""
    return {name: MASK if _spans(name, str(value)) else value for name, value in variables.items()}

"""Masks a command, except for its programs, flag names, numbers and what sets it apart from the others."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePath
from typing import NamedTuple

from stepbench.store.masking import MASK, is_a_secret_name, secrets_in

_SHELLS = ("sh", "bash", "dash", "zsh")
_SHELL_WORD = re.compile(r"""((?:"(?:[^"\\]|\\.)*"|'[^']*'|\\.|[^\s|&;<>()])+)""", re.DOTALL)
_FLAG = re.compile(r"--([a-zA-Z][\w.-]*)?|-[a-zA-Z]{1,3}|-[a-z]+(_[a-z]+)+")
_ASSIGNMENT = re.compile(r"([-+~]{0,2}[a-zA-Z_][\w./-]*=)([^=].*)?", re.DOTALL)
_PROGRAM = re.compile(r"[\w./~+\[-]+")
_SCRIPT = re.compile(r"[\w./~+-]+\.(py|sh)")
_LAUNCHER = re.compile(
    r"python[\d.]*|torch\.distributed\.\w+|torchrun|accelerate|deepspeed|launch|run|(ba)?sh"
)
_NUMBER = r"[-+]?(\d[\d_]*\.?\d*|\.\d+)(e[-+]?\d+)?"
_SAYS_NOTHING = re.compile(
    r"|(?i:true|false|none|null|auto|cuda|nccl|rocm|pytorch)|\$?\{[\w-]+\}|\$[A-Z_]+|\*+|\W{1,2}"
)
_NUMBERS = re.compile(rf"(?i)\[?{_NUMBER}(, ?{_NUMBER})*\]?")
_LOGIN_NAME = re.compile(r"(?i)-p|.*(?<![a-z])(login|user|key|pass|creds?|pin|token|dsn)(?![a-z]).*")
_NOT_A_LOGIN = re.compile(
    r"(?i)(max|min|num|per|pad|eos|bos|sort|text|label)[-_]|[-_](len|length|size|budget)"
)
_LOOKS_SECRET = re.compile(r"^[\w.@-]+:(?!//|\d+$)\S+$|://[^/\s]*@|\?\S*=")
"""Matches a login such as `me:swordfish`, or an address with a login or a query."""
_PART = re.compile(r"""[^\s,;=()'"\[\]{}&]++(?![=(])""")
"""Matches each part of a value that holds several, as in `lr=1,db=mine`."""


class Value(NamedTuple):
    name: str
    """Names the flag, the variable or the setting that the value is given to, if any."""
    text: str

    @property
    def is_plain(self) -> bool:
        """Says whether it may be shown even where all points have it."""
        return bool(
            _SAYS_NOTHING.fullmatch(self.text) or (_NUMBERS.fullmatch(self.text) and not self.is_secret)
        )

    @property
    def is_secret(self) -> bool:
        """Says whether it must be masked even where it sets a point apart."""
        is_for_a_login = _LOGIN_NAME.fullmatch(self.name) and not _NOT_A_LOGIN.search(self.name)
        if _NUMBERS.fullmatch(self.text):
            is_a_pin = is_for_a_login and re.fullmatch(r"\d{4,}", self.text)
            return bool(is_a_pin or (is_a_secret_name(self.name) and "token" not in self.name.lower()))
        if is_for_a_login or is_a_secret_name(self.name):
            return True
        return bool(secrets_in("", self.text) or _LOOKS_SECRET.search(self.text) or _is_random(self.text))


Piece = str | Value
"""Is one piece of a command's word. A string is always shown, and a `Value` may be masked."""


class Disclosure:
    """Decides which values are shown, for points that are compared with each other."""

    def __init__(self, by_point: Iterable[Iterable[Value]] = ()) -> None:
        self._telling: set[Value] = set()
        self._seen: set[Value] = set()
        self._shared_parts: set[str] = set()
        """Holds what all points have inside the values that set them apart."""
        self.add(by_point)

    def add(self, by_point: Iterable[Iterable[Value]]) -> None:
        """Takes the values of each point of one further comparison."""
        every = [set(each) for each in by_point] or [set()]
        self._seen = self._seen.union(*every)
        common = set.intersection(*every)
        self._telling |= set().union(*every) - common
        parts = [{part for value in each - common for part in _PART.findall(value.text)} for each in every]
        self._shared_parts |= {part for part in set.intersection(*parts) if not Value("", part).is_plain}

    def shows(self, value: Value) -> bool:
        return value.is_plain or (value in self._telling and not value.is_secret)

    def withheld(self) -> set[str]:
        """Gives the texts that are shown nowhere."""
        shown = {each.text for each in self._seen if self.shows(each)}
        return {each.text for each in self._seen} - shown | self._shared_parts

    def value(self, value: Value) -> str:
        if not self.shows(value):
            return MASK
        return _PART.sub(lambda part: MASK if part[0] in self._shared_parts else part[0], value.text)

    def word(self, pieces: list[Piece]) -> str:
        return "".join(self.value(each) if isinstance(each, Value) else each for each in pieces)

    def command(self, argv: Sequence[str]) -> list[str]:
        return [self.word(pieces) for pieces in _words(argv)]


def values_of(argv: Sequence[str]) -> list[Value]:
    return [each for pieces in _words(argv) for each in pieces if isinstance(each, Value)]


def shown_lines(lines: Sequence[str]) -> list[str]:
    """Masks commands that are compared with each other. Each is given as it is typed into a shell."""
    parsed = [_line(each) for each in lines]
    disclosure = Disclosure([each for each in pieces if isinstance(each, Value)] for pieces in parsed)
    return [disclosure.word(pieces) for pieces in parsed]


def _words(argv: Sequence[str]) -> Iterator[list[Piece]]:
    """Yields the pieces of each word."""
    program, flag, has_script = "", "", False
    for word in argv:
        assigned = _ASSIGNMENT.fullmatch(word)
        is_a_flag = bool(_FLAG.fullmatch(word)) and not _is_random(word)
        # Once the script is named, all that follows is its arguments.
        is_a_script = not has_script and (_SCRIPT.fullmatch(word) or (flag == "-m" and "python" in program))
        is_a_script = is_a_script and not _LAUNCHER.fullmatch(word)
        if PurePath(program).name in _SHELLS and re.fullmatch(r"-[a-z]*c", flag):
            yield _line(word)
        elif flag and Value(flag, "text").is_secret and not (is_a_flag and word.startswith("--")):
            yield [Value(flag, word)]
        elif is_a_flag:
            yield [word]
        elif assigned and assigned[2] and not _is_random(assigned[1]) and not re.match(r"-[^-]{2}", word):
            yield [assigned[1], _unquoted(assigned[1][:-1], assigned[2])]
        elif re.match(r"-[a-zA-Z]", word):  # The value is attached, as in `-pSECRET`.
            yield [word[:2], Value(word[:2], word[2:])]
        elif (is_a_script or not program or _LAUNCHER.fullmatch(word)) and _PROGRAM.fullmatch(word):
            program = word if "python" in word else program or word
            has_script = has_script or bool(is_a_script)
            yield [word]
        else:
            program = program or word
            yield [_unquoted(flag, word)]
        flag = word if is_a_flag else ""


def _line(text: str) -> list[Piece]:
    """Splits a shell's line into pieces. Each command in it begins with a program."""
    parts, pieces, start = _SHELL_WORD.split(text), list[Piece](), 1
    pieces.append(parts[0])
    for end in range(2, len(parts), 2):
        if end == len(parts) - 1 or re.search(r"[|;(\n]|(?<![<>])&", parts[end]):
            for word, gap in zip(_words(parts[start:end:2]), parts[start + 1 : end + 1 : 2], strict=True):
                pieces += [*word, gap]
            start = end + 1
    return pieces


def _is_random(text: str) -> bool:
    """Says whether a text looks like a random key. A name like `resnet50x4d16` is short and lower-case."""
    for word in re.findall(r"[a-zA-Z\d]{12,}", text):
        is_mixed = re.search(r"\d", word) and re.search(r"[a-zA-Z]", word)
        if is_mixed and (
            len(word) >= 20 or re.search(r"[a-z]\d*[A-Z]", word) or re.fullmatch(r"[\da-f]+", word)
        ):
            return True
    return False


def _unquoted(name: str, text: str) -> Value:
    """Makes a value without the quotes that it may have inside a shell's line."""
    is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" and " " not in text
    return Value(name, text[1:-1] if is_quoted else text)

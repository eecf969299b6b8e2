"""Takes a kernel's C++ name apart, so that the types of its arguments are not mistaken for what it does."""

import re
from typing import NamedTuple

_UNNAMED = re.compile(r"(\(anonymous namespace\)|<unnamed>)::")
_PARENTHESES = re.compile(r"\([^()]*\)")
_ANGLES = re.compile(r"<[^<>]*>")
_RETURN_TYPE = re.compile(r"(void|\S*::type) +")
_MANGLED = re.compile(r"_Z(?P<nested>N?)(?=L?\d)")
_LENGTH = re.compile(r"L?(\d{1,4})")
_LAMBDA = re.compile(r"::(\{[^}]*\}|\[lambda[^]]*\]|'lambda\d*'|operator *(const)?)")
"""Matches a lambda inside a function, in the forms of three demanglers."""
_NAMESPACE = re.compile(r"\b\w+::")
_WORD = re.compile(r"\b[A-Za-z_]\w*")
_PLUMBING = re.compile(
    r"bool|char|const|double|false|float|int|long|true|unsigned|void|[Aa]rray|func_wrapper_t|gpu_kernel_impl\w*"
    r"|\w*(ListMetadata|OffsetCalculator|With(out)?Cast)"
)
"""Matches the template arguments that kernels of all kinds have."""


class KernelName(NamedTuple):
    function: str
    """Holds the namespaces and the function, as in `at::native::reduce_kernel`."""
    with_templates: str
    """Holds the template arguments too, but no list of parameters."""


def parse(name: str) -> KernelName:
    """Parses a name that may be plain, demangled, mangled, or cut short by the profiler."""
    if mangled := _MANGLED.match(name):
        return _parse_mangled(name, mangled.end(), is_nested=bool(mangled["nested"]))
    with_templates = _without(_PARENTHESES, _UNNAMED.sub("", name)).partition("(")[0]
    function = _without(_ANGLES, with_templates).partition("<")[0].strip()
    if return_type := _RETURN_TYPE.match(function):
        function = function[return_type.end() :]
    return KernelName(function, with_templates)


def shortened(name: str, width: int = 70) -> str:
    """Fits a name into a column. PyTorch's kernels begin alike, so a plain cut would make them the same."""
    forms = [each for each in (name, *_shorter_forms(name)) if each] or [name]
    return next((each for each in forms if len(each) <= width), f"{forms[-1][: width - 3]}...")


def _shorter_forms(name: str) -> list[str]:
    """Gives it without parameters and namespaces, and then with only the words that say what it does."""
    parsed = parse(name)
    if _MANGLED.match(name):
        return [parsed.with_templates]
    if not (templates := parsed.with_templates.partition("<")[2]):
        return [parsed.function]
    function, templates = parsed.function.rpartition("::")[2], _NAMESPACE.sub("", _LAMBDA.sub("", templates))
    words = dict.fromkeys(word for word in _WORD.findall(templates) if not _PLUMBING.fullmatch(word))
    return [f"{function}<{templates.strip()}", f"{function}<{', '.join(words)}>" if words else function]


def _without(brackets: re.Pattern[str], text: str) -> str:
    """Removes brackets with their content, from the innermost outwards."""
    while (shorter := brackets.sub("", text)) != text:
        text = shorter
    return text


def _parse_mangled(name: str, place: int, is_nested: bool) -> KernelName:
    """Reads the Itanium ABI's form, in which each part follows its length: `_ZN2at6native4fillI...`.

    Only a full demangler can tell where the template arguments end, so a template keeps its parameters.
    """
    parts = list[str]()
    while (is_nested or not parts) and (length := _LENGTH.match(name, place)):
        place = length.end() + int(length[1])
        parts.append(name[length.end() : place])
    # An anonymous namespace is named after its source file.
    function = "::".join(part for part in parts if not part.startswith("_GLOBAL__N"))
    return KernelName(function, f"{function}<{name[place:]}>" if name.startswith("I", place) else function)

"""Sorts kernels into categories, by their names and else by the operators that launched them."""

import functools
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import yaml

from stepbench.errors import InputError
from stepbench.readers import kernel_names
from stepbench.records import Kernel, Launched, Profile, Rules
from stepbench.settings.yaml_file import read_yaml

OTHER = "other"
COMMUNICATION = "communication"
# Plots give each its colour by its place here.
_ORDER = (
    *("gemm", "attention", "convolution", COMMUNICATION, "normalisation", "softmax"),
    *("element-wise", "reduction", "optimiser", "embedding", "copy"),
)
_PLAIN = re.compile(r"elementwise|elemwise|^triton_|at::native|tensor", re.IGNORECASE)

# These kernels of torch run whatever their template arguments name, such as a copy or an addition.
_GENERIC = re.compile(r"(?<![a-z]_)(vectorized_(templated_)?|unrolled_)?elementwise_kernel")
_COLLECTIVE_OPERATOR = re.compile(r"record_param_comms|(?!autograd::)\w+::")


def parse_rules(given: Any) -> Rules:
    """Parses rules from `category: [patterns]` entries, as a mapping or as a list of them."""
    rules = []
    for entry in given if isinstance(given, list) else [given or {}]:
        if not isinstance(entry, dict):
            raise InputError("should hold `category: [patterns]` lines")
        for name, patterns in entry.items():
            for pattern in patterns if isinstance(patterns, list) else [patterns]:
                if not pattern or not isinstance(pattern, str):
                    raise InputError(f"{name}: needs patterns; put one with brackets or braces in quotes")
                try:
                    re.compile(pattern, re.IGNORECASE)
                except re.error as error:
                    raise InputError(f"{name}: '{pattern}' is not a regular expression: {error}") from None
                rules.append((name.lower() if name.lower() in _ORDER else name, pattern))
    return rules


@functools.cache
def _built_in() -> Rules:
    loader = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader
    return parse_rules(yaml.load(Path(__file__).with_suffix(".yaml").read_bytes(), loader))


def is_torchs(operator: str) -> bool:
    return operator.startswith(("aten::", "mkldnn::"))


def _compiled(rules: Rules) -> list[tuple[str, re.Pattern[str]]]:
    return [(name, re.compile(pattern, re.IGNORECASE)) for name, pattern in rules]


def _first_match(rules: list[tuple[str, re.Pattern[str]]], text: str) -> str | None:
    return next((name for name, pattern in rules if pattern.search(text)), None)


class Categories:
    def __init__(self, own: Rules | None = None) -> None:
        """A user's `own` rules come before the built-in ones."""
        self._given = own
        rules = [*(own or []), *_built_in()]
        self._own, self._built_in = _compiled(own or []), _compiled(_built_in())
        self.names = [
            *(n for n in dict.fromkeys([*_ORDER, *(name for name, _ in rules)]) if n != OTHER),
            OTHER,
        ]
        self.of = functools.cache(self._by_name)

    def __reduce__(self) -> tuple[object, ...]:
        """Pickles only the user's rules, since the cache cannot be sent to another process."""
        return Categories, (self._given,)

    def _by_name(self, kernel: str) -> str:
        """Goes by the function's own name, and by its template arguments only where that says nothing."""
        if own := _first_match(self._own, kernel):
            return own
        name = kernel_names.parse(kernel)
        category = _first_match(self._built_in, name.function)
        if name.with_templates != name.function and (not category or _GENERIC.search(name.function)):
            # A kernel that merely takes a communication library's type may do anything.
            rules = [rule for rule in self._built_in if rule[0] != COMMUNICATION]
            category = _first_match(rules, name.with_templates)
        return category or OTHER

    def is_doubtful(self, kernel: str) -> bool:
        """Says whether the name may mislead: a new GEMM may be named only for its fused activation."""
        category = self.of(kernel)
        return not _first_match(self._own, kernel) and (
            category == OTHER or (category == "element-wise" and not _PLAIN.search(kernel))
        )

    def informative_operators(self, launched: list[Launched]) -> dict[str, str]:
        """Gives each doubtful kernel the operator that launched most of it, if that may tell its category.

        One of torch's own operators does one thing. Any other, such as an autograd function named after its
        attention, may launch casts and GEMMs too. So it speaks only for a kernel whose name says nothing, and
        only if no kernel that it launched is known to do what it is named after.
        """
        known = defaultdict[str, set[str]](set)
        for each in launched:
            known[each.operator].add(self.of(each.kernel))

        def tells(kernel: str, operator: str) -> bool:
            if is_torchs(operator) or (category := self.of(operator)) == OTHER:
                return True
            # An autograd function packs and sorts data itself, and leaves the sending to an operator.
            if category == COMMUNICATION and not _COLLECTIVE_OPERATOR.match(operator):
                return False
            return self.of(kernel) == OTHER and category not in known[operator]

        longest = {each.kernel: each.operator for each in reversed(launched)}
        return {
            kernel: operator
            for kernel, operator in longest.items()
            if self.is_doubtful(kernel) and tells(kernel, operator)
        }

    def of_kernel(self, kernel: Kernel) -> str:
        by_name, by_operator = self.of(kernel.name), self.of(kernel.operator) if kernel.operator else OTHER
        is_better = by_name == OTHER or by_operator in ("gemm", "attention", "convolution")
        return (
            by_operator if is_better and by_operator != OTHER and self.is_doubtful(kernel.name) else by_name
        )

    def of_all(self, profile: Profile) -> list[tuple[Kernel, str]]:
        """Lists a profile's kernels and copies, each with its category."""
        kernels = [(kernel, self.of_kernel(kernel)) for kernel in profile.kernels]
        return [*kernels, *((copy, "copy") for copy in profile.copies)]


def read_rules(path: Path) -> Rules:
    try:
        return parse_rules(read_yaml(path))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None

"""Sorts kernels into categories, by their names and else by the operators that launched them."""

import functools
import re
from pathlib import Path
from typing import Any

import yaml

from stepbench.errors import InputError
from stepbench.records import Kernel, Profile, Rules
from stepbench.settings.yaml_file import read_yaml

OTHER = "other"
COMMUNICATION = "communication"
# Plots give each its colour by its place here.
_ORDER = (
    *("gemm", "attention", "convolution", COMMUNICATION, "normalisation", "softmax"),
    *("element-wise", "reduction", "optimiser", "embedding", "copy"),
)
_PLAIN = re.compile(r"elementwise|elemwise|^triton_|at::native|tensor", re.IGNORECASE)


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
                    re.compile(pattern)
                except re.error as error:
                    raise InputError(f"{name}: '{pattern}' is not a regular expression: {error}") from None
                rules.append((name.lower() if name.lower() in _ORDER else name, pattern))
    return rules


@functools.cache
def _built_in() -> Rules:
    return parse_rules(yaml.safe_load(Path(__file__).with_suffix(".yaml").read_bytes()))


class Categories:
    def __init__(self, own: Rules | None = None) -> None:
        """A user's `own` rules come before the built-in ones."""
        self._given = own
        rules = [*(own or []), *_built_in()]
        self._patterns = [(name, re.compile(pattern, re.IGNORECASE)) for name, pattern in rules]
        self.names = [
            *(n for n in dict.fromkeys([*_ORDER, *(name for name, _ in rules)]) if n != OTHER),
            OTHER,
        ]
        self.of = functools.cache(self._first_match)

    def __reduce__(self) -> tuple[object, ...]:
        """Pickles only the user's rules, since the cache cannot be sent to another process."""
        return Categories, (self._given,)

    def _first_match(self, kernel: str) -> str:
        return next((name for name, pattern in self._patterns if pattern.search(kernel)), OTHER)

    def is_doubtful(self, kernel: str) -> bool:
        """Says whether the name may mislead: a new GEMM may be named only for its fused activation."""
        is_own = any(pattern.search(kernel) for _, pattern in self._patterns[: len(self._given or [])])
        category = self.of(kernel)
        return not is_own and (
            category == OTHER or (category == "element-wise" and not _PLAIN.search(kernel))
        )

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

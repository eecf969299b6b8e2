"""Extracted datasets."""

from msgspec import Struct

from stepbench.records.files import Stored, Values


class FeatureSet(Struct):
    """Features to be extracted from one dataset, for one shape."""

    name: str
    """The folder under `results/features`."""
    id: str
    dataset: str
    kind: str
    source: Values
    shape: Values
    parts: int
    note: str = ""
    """What a built-in sample is."""


class Shard(Stored):
    """Describes the raw arrays of one part of a feature set. Written after them."""

    rows: int
    columns: dict[str, tuple[str, list[int]]]
    """Each column's numpy type, and its whole shape."""
    facts: Values = {}
    skipped: dict[str, str] = {}
    """Inputs that gave no row, each with the reason."""

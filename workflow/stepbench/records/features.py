"""The records that describe extracted datasets."""

from msgspec import Struct

from stepbench.records.files import Stored, Values


class FeatureSet(Struct):
    """Describes the features to be extracted from one dataset, for one shape."""

    name: str
    """Names the folder under `results/features`."""
    id: str
    dataset: str
    kind: str
    source: Values
    shape: Values
    parts: int
    note: str = ""
    """Says what a built-in sample is."""


class Shard(Stored):
    """Describes the raw arrays of one part of a feature set. Written after them."""

    rows: int
    columns: dict[str, tuple[str, list[int]]]
    """Gives each column's numpy type, and its whole shape."""
    facts: Values = {}
    skipped: dict[str, str] = {}
    """Lists the inputs that gave no row, each with the reason."""

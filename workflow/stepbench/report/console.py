"""Sets the look of the terminal's tables."""

from rich import box
from rich.console import Console
from rich.table import Column, Table


def console() -> Console:
    """Gives a console that prints users' text as it is, and wraps nothing in a file or a pipe."""
    plain = Console(markup=False, highlight=False, emoji=False)
    if not plain.is_terminal:
        plain.width = 200
    return plain


def table(title: str, *columns: str, numeric: tuple[str, ...] = ()) -> Table:
    headers = [
        Column(name, justify="right" if name in numeric else "left", overflow="fold") for name in columns
    ]
    return Table(*headers, title=title, title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False)

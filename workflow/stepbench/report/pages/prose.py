"""Turns a sentence into HTML, with its code marked and kept in one piece."""

import re
from collections.abc import Callable

from markupsafe import Markup, escape

_QUOTED_OR_CODE = re.compile(r"(?<!\w)('[^']*'|`[^`\s](?:[^`]*[^`\s])?`)(?!\w)")


def prose(sentence: str, mark_words: Callable[[str], Markup] = escape) -> Markup:
    """Turns backticks into code, but not inside a quoted label, nor where a user's own would confuse them.

    `mark_words` gets the text that is neither a label nor code.
    """
    parts = _QUOTED_OR_CODE.split(sentence)
    if any("`" in part for part in parts[::2]):
        return escape(sentence)
    html = []
    for place, part in enumerate(parts):
        if place % 2 == 0:
            html.append(mark_words(part))
        elif part.startswith("`"):
            html.append(Markup("<code>{}</code>").format(unbroken(part[1:-1])))
        else:
            html.append(escape(part))
    return Markup().join(html)


def unbroken(code: str) -> Markup:
    """Keeps each word with a hyphen, such as `--config`, on one line wherever it fits on one."""
    return Markup().join(
        Markup('<span class="whole">{}</span>').format(part) if "-" in part else part
        for part in re.split(r"(\s+)", code)
    )

"""Turns a sentence into HTML, with its code marked and kept in one piece."""

import re
from collections.abc import Callable

from markupsafe import Markup

_QUOTED_OR_CODE = re.compile(r"(?<!\w)('[^']*'|`[^`\s](?:[^`]*[^`\s])?`)(?!\w)")
_OPTION = re.compile(r"(?<![\w-])-+[A-Za-z]")


def unbroken(text: str) -> Markup:
    """Escapes text, and keeps each option, such as `--config`, on one line wherever it fits on one."""
    return Markup().join(
        Markup('<span class="whole">{}</span>').format(word) if _OPTION.search(word) else word
        for word in re.split(r"(\s+)", text)
    )


def prose(sentence: str, mark_words: Callable[[str], Markup] = unbroken) -> Markup:
    """Turns backticks into code, but not inside a quoted label, nor where a user's own would confuse them.

    `mark_words` gets the text that is neither a label nor code.
    """
    parts = _QUOTED_OR_CODE.split(sentence)
    if any("`" in part for part in parts[::2]):
        return unbroken(sentence)
    html = []
    for place, part in enumerate(parts):
        if place % 2 == 0:
            html.append(mark_words(part))
        elif part.startswith("`"):
            html.append(Markup("<code>{}</code>").format(unbroken(part[1:-1])))
        else:
            html.append(unbroken(part))
    return Markup().join(html)

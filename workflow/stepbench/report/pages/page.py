"""Fills a template, and writes it as one offline file."""

import os
import re
from datetime import UTC, datetime
from pathlib import Path

import jinja2
from markupsafe import Markup, escape

from stepbench.analysis.advice.cures import of_a_point
from stepbench.analysis.breakdown import breakdown
from stepbench.analysis.row import varying_settings
from stepbench.analysis.why import why
from stepbench.errors import InputError
from stepbench.hardware.machine import version
from stepbench.plan.expansion import describe
from stepbench.records import write_whole
from stepbench.report import advising, keeping, numbers, wording
from stepbench.report.pages import glossary, profiles
from stepbench.report.pages.comparing import Comparing
from stepbench.report.pages.table import is_figure

_SIGNATURE = re.compile(rb"Written by stepbench [^<]*</footer>")
_QUOTED_OR_CODE = re.compile(r"(?<!\w)('[^']*'|`[^`\s](?:[^`]*[^`\s])?`)(?!\w)")


def prose(sentence: str) -> Markup:
    """Turns backticks into code, but not inside a quoted label, nor where a user's own would confuse them."""
    parts = _QUOTED_OR_CODE.split(sentence)
    if any("`" in part for part in parts[::2]):
        return escape(sentence)
    return Markup().join(
        Markup("<code>{}</code>").format(part[1:-1]) if part[:1] == "`" else part for part in parts
    )


def check_is_replaceable(path: Path) -> None:
    """Refuses a path outside the results that holds anything but a page that stepbench wrote."""
    if os.path.lexists(path) and not (path.is_file() and _SIGNATURE.search(path.read_bytes())):
        raise InputError(f"{path} exists, and stepbench did not write it; name another file with `--output`")


def write_page(path: Path, template: str, **values: object) -> None:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("stepbench.report.pages"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(number=numbers.number, signed=numbers.signed, prose=prose)
    templates.globals.update(
        conclusions=wording.conclusions,
        remarks=wording.remarks,
        lines_to_keep=keeping.lines_to_keep,
        advice_for=of_a_point,
        advised=advising.sentences,
        breakdown=breakdown,
        why=why,
        varying=varying_settings,
        describe=describe,
        profiles=profiles,
        Comparing=Comparing,
        is_figure=is_figure,
        glossary=glossary.Glossary(),
        meaning=glossary.meaning,
        written=datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"),
        version=version("stepbench"),
    )
    write_whole(path, templates.get_template(template).render(values).encode(errors="replace"))

"""Fills a template, and writes it as one offline file."""

import os
import re
from datetime import UTC, datetime
from pathlib import Path

import jinja2

from stepbench.analysis.advice.cures import of_a_point
from stepbench.analysis.breakdown import breakdown
from stepbench.analysis.row import varying_settings
from stepbench.analysis.why import why
from stepbench.errors import InputError
from stepbench.hardware.machine import version
from stepbench.plan.expansion import describe
from stepbench.records import write_whole
from stepbench.report import advising, keeping, numbers, wording
from stepbench.report.pages import profiles
from stepbench.report.pages.comparing import Comparing
from stepbench.report.pages.glossary import Glossary, plain_tag
from stepbench.report.pages.prose import prose, unbroken
from stepbench.report.pages.table import FileNames, is_figure

_SIGNATURE = re.compile(rb"Written by stepbench [^<]*</footer>")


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
    glossary = Glossary()
    templates.filters.update(
        ms=numbers.milliseconds,
        signed=numbers.signed,
        prose=prose,
        explained=glossary.explained,
        unbroken=unbroken,
    )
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
        glossary=glossary,
        plain_tag=plain_tag,
        file_names=FileNames(),
        written=datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"),
        version=version("stepbench"),
    )
    write_whole(path, templates.get_template(template).render(values).encode(errors="replace"))

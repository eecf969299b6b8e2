"""Holds the rules of docs/architecture.md that the import contract cannot."""

import re

from sweeps import ROOT

SOURCE = ROOT / "workflow/stepbench"


def files_that_have(pattern):
    found = (path for path in SOURCE.rglob("*.py") if re.search(pattern, path.read_text()))
    return {str(path.relative_to(SOURCE)) for path in found}


def test_only_the_programs_name_a_kind_of_program():
    named = files_that_have(
        r"\b(Script|Command|Managed|Class|Fake)Program\b|workload (==|in) \(?\"(script|command)"
    )
    assert named and all(name.startswith("programs/") for name in named)


def test_only_the_judgement_changes_a_row():
    writers = files_that_have(r"\bsettle\(")
    assert writers and all(name.startswith("analysis/judgement/") for name in writers)


def test_one_file_marks_the_end_of_a_step():
    assert files_that_have(r"enable_timing=True") == {"worker/recorder.py"}

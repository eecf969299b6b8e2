"""The points of `stepbench ab` are named by what differs in their commands."""

import pytest

from stepbench.analysis.stored_results import StoredResults
from stepbench.plan import generated_config
from stepbench.store import Store
from sweeps import plan_config


def titles(*commands):
    plan = plan_config(generated_config.of_commands(list(commands), {}, {}))
    members = StoredResults.read(plan, Store()).for_people().plan.experiments[0].members
    assert [member.label for member in members] == list("abc"[: len(commands)])
    return [member.title for member in members]


@pytest.mark.parametrize(
    ("commands", "expected"),
    [
        (["python t.py", "python t.py --fused"], ["baseline", "--fused"]),
        (["python t.py --slow", "python t.py"], ["--slow", "without --slow"]),
        (["python t.py --lr 1 --width 1", "python t.py --lr 1 --width 2"], ["--width 1", "--width 2"]),
        (["python old.py --n=1", "python new.py --n=1"], ["old.py", "new.py"]),
        (["python t.py", "FAST=1 python t.py"], ["baseline", "FAST=1"]),
        (["python t.py | cat", "python t.py --x -1 | cat"], ["baseline", "--x -1"]),
        (["python t.py 1 1", "python t.py 2 3"], ["1 1", "2 3"]),
        (["python t.py"] * 3, ["baseline", "the same options (b)", "the same options (c)"]),
    ],
)
def test_a_title_is_what_differs(commands, expected):
    assert titles(*commands) == expected


def test_a_title_shows_no_secret():
    assert "swordfish" not in " ".join(titles("python t.py", "python t.py --password swordfish"))

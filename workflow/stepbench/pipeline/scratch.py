"""Readies a results folder for runs."""

from contextlib import ExitStack

from stepbench.errors import InputError
from stepbench.launch import guarding
from stepbench.records import Plan
from stepbench.store import Store, remove_tree


def make_scratch(store: Store, plan: Plan, at_exit: ExitStack) -> None:
    """Makes an empty scratch folder, and checks that the guard on files works there. Take the lock first."""
    remove_tree(store.scratch)
    at_exit.callback(remove_tree, store.scratch)
    store.scratch.mkdir(0o700)
    needs_a_guard = any(guarding.is_guarded(each) and not each.is_remote for each in plan.points.values())
    if needs_a_guard and (why := guarding.obstacle(store.scratch)):
        raise InputError(why)

"""Starts `stepbench tune`: a first look at the script decides what the search tries."""

from pathlib import Path
from typing import NoReturn

from rich.console import Console

from stepbench.analysis.stored_results import seconds_of
from stepbench.errors import InputError
from stepbench.passes.diagnosis import Sampling
from stepbench.pipeline import deadline
from stepbench.pipeline.diagnose import failure_of, row_of, runner_of
from stepbench.pipeline.starting import exec_snakemake, lock_for_snakemake
from stepbench.plan import generated_config, leads
from stepbench.plan.stopping_keys import StoppingKeys
from stepbench.records import Values
from stepbench.report import diagnosis as printing
from stepbench.report.console import console

_LOOK_AHEAD_S = 5
"""The first look only has to rank the switches. Each set-up then gets a whole survey."""


def start_tuning(words: list[str], settings: Values, keys: Values) -> NoReturn:
    """`keys` are the experiment's. Its `budget` is for all of this command, and the search gets a part."""
    if budget_s := StoppingKeys(budget=keys.get("budget")).budget:
        deadline.set_in(budget_s)
    look_ahead_s = _LOOK_AHEAD_S if settings["look_ahead"] is None else settings["look_ahead"]
    brief = settings | {"steps": None, "look_ahead": min(look_ahead_s, _LOOK_AHEAD_S)}
    with lock_for_snakemake():
        try:
            with deadline.enforced():
                search, spent_s = _first_look(generated_config.of_a_profile(words, brief), console())
        except deadline.TimeIsUp:
            raise InputError(
                f"a budget of {keys['budget']} ended during the first run, and a search needs a dozen runs"
            ) from None
        if budget_s:
            keys = keys | {"budget": f"{deadline.left_for_runs_s(budget_s, spent_s)}s"}
        config = generated_config.of_a_search(words, settings, search, keys)
        exec_snakemake(generated_config.save("tune.yaml", config, Path.cwd()), [], "")


def _first_look(config: Values, out: Console) -> tuple[Values | str, float]:
    """Gives the `search`, and what the look took. A stored look is used again, so that a search resumes."""
    with runner_of(config) as runner:
        stored = runner.stored
        job = Sampling.job(next(iter(stored.plan.points)))
        if not (look := stored.store.latest(job)) or look.result.status != "ok":
            out.print("It takes a first look at the script, to choose what to try.")
            look = runner.run(job)
    if look.result.status != "ok":
        out.print(
            f"That failed, so the search tries the switches of `search: auto` ({failure_of(look)}).",
            soft_wrap=True,
        )
        return "auto", seconds_of(look.result)
    found, report = Sampling.read(look.folder), look.result.ranks[0]
    printing.print_phases(out, row_of(stored.plan, job, look), found)
    seen = leads.facts_of(found, report)
    axes, left_out = leads.axes(seen, report, leads.place_of(look.result, stored.plan.points[job.point]))
    if not axes:
        out.print("\nNo switch stands out, so the search tries those of `search: auto`.")
        return "auto", seconds_of(look.result)
    no_room = f" It leaves out {', '.join(left_out)}, to limit the combinations." if left_out else ""
    out.print(f"\nThe search tries {', '.join(axes)}.{no_room}", soft_wrap=True)
    return axes, seconds_of(look.result)

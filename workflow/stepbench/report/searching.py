"""Describes a search in words."""

from collections.abc import Iterator

from stepbench.analysis import costs
from stepbench.analysis.findings import Findings
from stepbench.analysis.row import Row
from stepbench.analysis.scripts import caveats
from stepbench.analysis.search.history import Change
from stepbench.analysis.search.policy import least_left_s
from stepbench.analysis.search.state import SearchState, gain
from stepbench.analysis.statistics import LOOKS
from stepbench.report import phrases, whole_run
from stepbench.report.keeping import config_path
from stepbench.report.numbers import duration, number, ratio
from stepbench.report.phrases import interval
from stepbench.report.unsettled import known
from stepbench.store import Store

_COUNTS = ("", "this change", "these two changes", "these three changes", "these four changes")
_MOST_RULED_OUT, _LONGEST_REASON = 8, 300
_DOING = {
    "explore": "trying set-ups",
    "weigh": "weighing the changes of '{}'",
    "confirm": "confirming '{}'",
    None: "checking the mathematics of '{}'",
}


def conclusions(findings: Findings) -> list[str]:
    said = []
    for state in findings.searches:
        said += outcome(state, findings)
    if any(state.winner for state in findings.searches):
        said.append(f"`stepbench run {config_path(findings, Store())}` runs the winner.")
    if len(findings.searches) == 1 and _can_be_applied(findings.searches[0]):
        said.append(f"`stepbench apply {config_path(findings, Store())} -- COMMAND` trains with it for real.")
    ends = [row for state in findings.searches for row in (state.baseline, state.winner) if row]
    return said + [phrases.cost(each) for each in costs.cheapest(ends)]


def is_unfinished(findings: Findings) -> bool:
    return any(state.decision.step for state in findings.searches)


def next_step(findings: Findings) -> str:
    first, config = findings.searches[0], config_path(findings, Store())
    if is_unfinished(findings):
        return "Run the same command again, which goes on from here."
    if len(findings.searches) == 1 and _can_be_applied(first):
        return f"`stepbench apply {config} -- COMMAND` trains with it for real."
    if any(state.winner for state in findings.searches):
        return f"`stepbench run {config}` runs the winner."
    if first.obstacle:
        return "Mend the baseline, and search again."
    if first.decision.needs_s or (first.finalist and first.finalist.verdict == "inconclusive"):
        return f"Give it more time: {_more(first, findings)}."
    return "Keep the baseline."


def _can_be_applied(state: SearchState) -> bool:
    """Says whether a script's winner has one of our switches."""
    if not (state.winner and state.winner.program.starts_own_ranks):
        return False
    return state.winner.program.switches() != state.baseline.program.switches()


def outcome(state: SearchState, findings: Findings) -> list[str]:
    """Describes one search. The first sentence says how it ended."""
    first, *rest = _about(state, findings)
    return [
        (f"For {state.baseline.label.removesuffix(' baseline')}: " if len(findings.searches) > 1 else "")
        + first,
        *rest,
    ]


def remarks(findings: Findings) -> Iterator[str]:
    state, rows = findings.searches[0], findings.rows
    offered = ", ".join(map(state.label, state.space.changes))
    runs = sum(len(each.history.trials) for each in findings.searches)
    seconds = sum(each.history.spent_s for each in findings.searches)
    yield (
        f"The search could take {offered}. Of {len(findings.experiment.members):,} set-ups it tried "
        f"{len(rows)}, in "
        f"{runs} run{'s' if runs != 1 else ''} and {duration(seconds)}. Only a finalist's figure "
        "is from fresh rounds."
    )
    if (state.search.repeats or LOOKS[0]) < LOOKS[0]:
        yield f"`repeats` is {state.search.repeats}, but a finalist is confirmed on {LOOKS[0]} rounds."


def doing(state: SearchState) -> str:
    assert state.decision.step
    step = state.decision.step
    return _DOING[step.stage].format(state.members[step.setups[0]].label if step.setups else "")


def best_so_far(state: SearchState) -> str:
    if not ((row := state.rows.get(state.decision.finalist)) and row.speedup):
        return "nothing is ahead of the baseline"
    rounds = f"{row.speedup.rounds} round{'s' if row.speedup.rounds > 1 else ''}"
    return f"the best is '{row.label}', at {ratio(row.speedup.ratio)}x in {rounds}, which is not confirmed"


def _about(state: SearchState, findings: Findings) -> Iterator[str]:
    found, winner = state.decision, state.winner
    if state.obstacle and not winner:
        yield f"The search could not judge anything, since its baseline is unfit: {state.obstacle}"
        yield "The baseline has the first of each setting's values, so put values that work first."
    elif found.step:
        yield f"The search has not ended, and names no winner yet: it is {doing(state)}."
        if state.history.trials:
            left = duration(least_left_s(found, state.space, state.history))
            yield f"So far, {best_so_far(state)}. A confirmed answer needs about {left} more."
    elif winner:
        yield _victory(state, winner)
        if len(found.finalist) > 1:
            worths = "; ".join(_worth(state, change) for change in sorted(found.finalist))
            yield f"Leaving each out shows its worth: {worths}."
        if compile_s := winner.mean("compile_s"):
            steps = (
                f", which pays back after about {winner.payback_steps or 0:,} steps"
                if winner.payback_steps
                else ""
            )
            yield f"It compiles for {number(compile_s)} s{steps}."
    else:
        yield _defeat(state, findings)
    if found.dropped and not found.step:
        yield f"Dropped, for making no clear difference: {', '.join(map(state.label, found.dropped))}."
    if leaner := [] if found.step else state.leaner:
        trades = "; ".join(
            f"'{row.label}' {ratio(gain(row))}x in {row.compared_memory_mb:,.0f} MiB" for row in leaner
        )
        most = f"{(winner or state.baseline).compared_memory_mb:,.0f} MiB"
        most += " of tensors" if state.baseline.tensor_memory_mb else ""
        yield f"For less memory than {most}, with speeds that are not confirmed: {trades}."
    yield from _ruled_out(state)
    yield from cut_short(state, findings)


def cut_short(state: SearchState, findings: Findings) -> Iterator[str]:
    if (found := state.decision).needs_s:
        untried = f", and never tried {', '.join(map(state.label, found.untried))}" if found.untried else ""
        yield f"The budget ended the search early{untried}; {_more(state, findings)}."


def _victory(state: SearchState, winner: Row) -> str:
    assert winner.speedup
    changes = list(map(state.label, sorted(state.decision.finalist)))
    these = _COUNTS[len(changes)] if len(changes) < len(_COUNTS) else f"these {len(changes)} changes"
    doubts = list(caveats(winner, state.baseline))
    doubts += winner.notes_of("crash")
    finalist, maths = state.decision.finalist, winner.member.maths
    alone = {
        change: state.members.get(finalist - {change}, state.baseline.member) for change in sorted(finalist)
    }
    work = ", ".join(state.label(change) for change, member in alone.items() if member.maths != maths)
    if work and winner.program.has_worker:
        doubts.append(f"with {work} it computes something else than the baseline, as another batch does")
    return (
        f"{ratio(winner.speedup.ratio)}x faster with {these}: {', '.join(changes)} (95% interval "
        f"{interval(winner.speedup)}, from {winner.speedup.rounds} fresh rounds).{phrases.held(winner)}"
        f"{whole_run.forecast(winner, state.baseline)}"
        + "".join(f" But {doubt}." for doubt in doubts)
        + phrases.cause(winner, state.baseline)
    )


def _worth(state: SearchState, change: Change) -> str:
    label, worths = state.label(change), state.decision.worths
    if change not in worths:
        rest = state.rows.get(state.decision.finalist - {change})
        return (
            f"{label} cannot be weighed, since '{rest.label}' is ruled out"
            if rest
            else f"{label} is needed by the others"
        )
    if not (worth := worths[change]):
        return f"{label} was not weighed within the budget"
    return f"{label} {ratio(worth.ratio)}x ({interval(worth)})"


def _defeat(state: SearchState, findings: Findings) -> str:
    row, speedup = state.finalist, state.decision.speedup
    if not (row and speedup):
        return (
            "Nothing wins: no set-up that was tried, and not ruled out, is clearly faster than the baseline."
        )
    said = f"The most promising set-up, '{row.label}', is {known(speedup)} on {speedup.rounds} fresh rounds"
    if speedup.verdict != "inconclusive":
        return f"Nothing wins. {said}."
    if row.has_too_few_digits_beside(state.baseline):
        return f"Nothing wins for sure. {said}; its script prints too few digits."
    cure = "a higher `repeats` goes on" if state.search.repeats else _more(state, findings)
    return f"Nothing wins for sure. {said}; {cure}."


def _more(state: SearchState, findings: Findings) -> str:
    wanted_s = len(findings.searches) * max(2 * state.space.budget_s, state.decision.needs_s)
    return f"a budget of {duration(wanted_s)} goes on from here"


def _ruled_out(state: SearchState) -> Iterator[str]:
    """Says which set-ups were ruled out, and why. A set-up is not named where a part of it is."""
    flaws = {setup: row for setup, row in state.rows.items() if setup and row.flaw}
    rows = [row for setup, row in flaws.items() if not any(other < setup for other in flaws)]
    for row in rows[:_MOST_RULED_OUT]:
        why = row.flaw if len(row.flaw) <= _LONGEST_REASON else f"{row.flaw[:_LONGEST_REASON]}..."
        yield f"Ruled out '{row.label}': {why}"
    if any(row.status == "crashed" for row in rows):
        yield "If a crash was the machine's fault, `--config retry=failed` searches again with that set-up."
    if len(rows) > _MOST_RULED_OUT:
        yield f"The table has {len(rows) - _MOST_RULED_OUT} more that were ruled out."

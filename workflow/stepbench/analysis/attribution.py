"""Decides whether what a point's run saw of each switch differs from what the baseline's saw."""

from stepbench.analysis.row import Row
from stepbench.records import Evidence, RankReport


def attribute(group: list[Row]) -> dict[Row, dict[str, Evidence]]:
    """Gives each row's evidence, with `acted` only where its run differs. It needs their verdicts."""
    by_settings = {repr(row.point.settings): row for row in group if row.baseline}
    found = {row: dict(row.own_evidence) for row in group}
    for row in group:
        for name in (name for name, own in row.own_evidence.items() if own.state == "acted"):
            if row.baseline and name in _differences(row, row.baseline):
                # A point that lacks only this switch, such as the rung below, tells more than the baseline.
                without = row.point.settings | {name: row.baseline.point.settings.get(name)}
                found[row][name] = _against(name, row, by_settings.get(repr(without), row.baseline))
            else:
                found[row][name] = Evidence("in_effect", row.own_evidence[name].seen)
    return found


def _against(name: str, row: Row, other: Row) -> Evidence:
    text = row.own_evidence[name].seen
    theirs = other.own_evidence[name].seen if name in other.own_evidence else None
    is_built_in = name in row.program.switches()
    if theirs not in (None, text):
        return Evidence("acted", text)
    if is_built_in and theirs is None and other.point.settings.get(name) is False and _steps(other):
        # The other run was traced with this switch off and showed no such effect, so the switch caused it.
        return Evidence("acted", text)
    if not (_steps(row) and _steps(other)):
        return Evidence("unverified", f"{text}, as in '{other.label}'") if theirs else Evidence("acted", text)
    if _steps(row).isdisjoint(_steps(other)):
        if not theirs or _differences(row, other) == {name}:
            return Evidence("acted", text)
        why, is_sure = f"{text}, as in '{other.label}'", is_built_in
    else:
        why = (
            f"{text}, as in '{other.label}'"
            if theirs
            else f"{text}, but '{other.label}' ran the same operators"
        )
        # A workload's own switch may act outside torch.
        is_sure = is_built_in or _are_alike_in_all_else(row, other)
    # Operators do not show what is inside compiled code.
    is_hidden = row.point.ours("compile") and other.point.ours("compile")
    return Evidence("no_effect" if is_sure and not is_hidden else "unverified", why)


def _are_alike_in_all_else(row: Row, other: Row) -> bool:
    """Says whether their speeds, their mathematics, their loaders and their chores show no difference."""
    if row.verdict in ("faster", "slower"):
        return False
    parity = row.parity
    takes_the_same_steps = parity and parity.state == "pass" and not any(parity.errors.values())
    if not (takes_the_same_steps or (row.verdict == "same" and not row.is_wrong)):
        return False
    if len({each.samples and each.samples.workers for each in (row, other)}) > 1:
        return False
    if any(each.survey and each.survey.stopped_by for each in (row, other)):
        return False
    change_ms = sum(row.chores_ms.values()) - sum(other.chores_ms.values())
    return abs(change_ms) <= row.stopping_rule.resolution * (row.whole_step_ms or 0)


def _differences(row: Row, other: Row) -> set[str]:
    mine, theirs = row.point.settings, other.point.settings
    differing = {name for name in mine | theirs if mine.get(name) != theirs.get(name)}
    return differing - {"timeout", "sources", "profile_steps"}


def _reports(row: Row) -> list[RankReport]:
    return [result.ranks[0] for result in row.results if result.ranks]


def _steps(row: Row) -> set[str]:
    return {report.step_digest for report in _reports(row) if report.step_digest}

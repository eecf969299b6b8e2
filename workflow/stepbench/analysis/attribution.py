"""What a point's own run saw of each switch -> whether that differs from the baseline's run."""

from stepbench import switches
from stepbench.analysis.row import Row
from stepbench.records import Evidence, RankReport


def attribute(group: list[Row]) -> None:
    """Leaves `acted` only where the runs differ. The rows must have been judged."""
    seen = {row: row.evidence for row in group}
    by_settings = {repr(row.point.settings): row for row in group if row.baseline}
    for row in group:
        row.evidence = dict(seen[row])
        for name in (name for name, own in seen[row].items() if own.state == "acted"):
            if row.baseline and name in _differences(row, row.baseline):
                # A point that lacks only this switch, such as the rung below, tells more than the baseline.
                without = row.point.settings | {name: row.baseline.point.settings.get(name)}
                row.evidence[name] = _against(name, row, by_settings.get(repr(without), row.baseline), seen)
            else:
                row.evidence[name] = Evidence("in_effect", seen[row][name].seen)


def _against(name: str, row: Row, other: Row, seen: dict[Row, dict[str, Evidence]]) -> Evidence:
    text = seen[row][name].seen
    theirs = seen[other][name].seen if name in seen[other] else _unasked(other).get(name)
    is_built_in = is_ours(name, row)
    if theirs not in (None, text):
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
        is_sure = is_built_in or row.verdict not in ("faster", "slower")
    # Operators do not show what is inside compiled code.
    is_hidden = row.point.settings.get("compile") and other.point.settings.get("compile")
    return Evidence("no_effect" if is_sure and not is_hidden else "unverified", why)


def is_ours(name: str, row: Row) -> bool:
    """Whether stepbench applies that switch, and so knows all that it can do."""
    if attachment := row.point.attachment:
        return name in attachment.switches and name not in attachment.own_switches
    return any(switch.name == name for switch in switches.every())


def _differences(row: Row, other: Row) -> set[str]:
    mine, theirs = row.point.settings, other.point.settings
    return {name for name in mine if mine[name] != theirs.get(name)} - {"timeout", "sources", "profile_steps"}


def _reports(row: Row) -> list[RankReport]:
    return [result.ranks[0] for result in row.results if result.ranks]


def _steps(row: Row) -> set[str]:
    return {report.step_digest for report in _reports(row) if report.step_digest}


def _unasked(row: Row) -> dict[str, str]:
    return {name: text for report in _reports(row) for name, text in report.unasked.items()}

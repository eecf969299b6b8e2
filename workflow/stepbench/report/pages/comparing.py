"""Prepares what compare.html says of two sweeps."""

from stepbench.analysis.regression import SAME_RUNS, Match, Regressions
from stepbench.analysis.statuses import what_happened
from stepbench.report import phrases
from stepbench.report.numbers import number, ratio
from stepbench.report.pages import bars, curves, failures, profiles
from stepbench.report.pages.points import judged
from stepbench.report.pages.table import Cell, Table

_MOST_NAMED = 8


class Comparing:
    def __init__(self, found: Regressions) -> None:
        self._found = found
        self.matches = sorted(
            found.matches,
            key=lambda each: (each.finding != "regression", each.speedup.ratio if each.speedup else 0),
        )
        """The worst match comes first."""
        self.detailed = [
            each for each in self.matches if each.speedup and each.old.profiles and each.new.profiles
        ][: profiles.DETAILED_POINTS]
        self.most_kernels = profiles.KERNEL_ROWS // (len(self.detailed) or 1)

    def worse(self) -> list[str]:
        """Describes the regressions, and the slower points whose loss may be within the tolerance."""
        named = [each for each in self.matches if each.finding == "regression" or _verdict(each) == "slower"]
        return phrases.first_few(named, self._sentence, _MOST_NAMED)

    def better(self) -> list[str]:
        named = [
            each for each in self.matches[::-1] if each.finding == "holds" and _verdict(each) == "faster"
        ]
        mended = [
            f"'{each.name}' {what_happened(each.old.status)} in the old sweep, and now works."
            for each in self.matches
            if _is_mended(each)
        ]
        return phrases.first_few([*map(self._sentence, named), *mended], str, _MOST_NAMED)

    def unknown(self) -> list[str]:
        count = sum(SAME_RUNS in each.notes for each in self.matches)
        said = [f"For {count} of {len(self.matches)} points, {SAME_RUNS}."] if count else []
        said += [
            f"'{each.name}' cannot be judged: {'; '.join(each.notes)}."
            for each in self.matches
            if each.finding in ("unjudged", "not_ok") and not _is_mended(each)
        ]
        for side, sweep in (("old", self._found.old), ("new", self._found.new)):
            said += [f"Left out of the {side} sweep: {why}." for why in sweep.damaged]
        return phrases.first_few(said, str, _MOST_NAMED)

    def intervals(self) -> bars.Bars | None:
        return bars.intervals(
            (each.name, each.speedup, "but its mathematics changed" if _has_parted(each) else "")
            for each in self.matches
            if each.speedup
        )

    def changes(self) -> Table:
        lines = [{"what": name, "old": old, "new": new} for name, (old, new) in self._found.changes().items()]
        return Table(
            "changes", "changes", sorted(lines, key=lambda line: line["what"].startswith("file ")), first=12
        )

    def points(self) -> Table:
        lines = [
            {
                "point": Cell(each.name, notes=each.notes),
                "finding": each.finding,
                "parity": each.maths and each.maths.state,
            }
            | judged(each.speedup)
            | {
                f"{side}_{name}": getattr(row, name)
                for name in ("samples_per_s", "peak_memory_mb")
                for side, row in (("old", each.old), ("new", each.new))
            }
            | {"notes": "; ".join(each.notes)}
            for each in self.matches
        ]
        shown = [
            "point",
            "finding",
            "parity",
            "verdict",
            "speedup",
            "speedup_low",
            "old_samples_per_s",
            "new_samples_per_s",
            "old_peak_memory_mb",
            "new_peak_memory_mb",
        ]
        return Table("points", "compare", lines, shown)

    def failures(self) -> list[failures.Failed]:
        return [failed for each in self.matches for failed in failures.among(each.new.runs, each.name, "new")]

    def curves(self) -> curves.Curves | None:
        return curves.parting(
            (each.name, f"{each.name}, old", each.maths)
            for each in self.matches
            if each.maths and _has_parted(each)
        )

    def _sentence(self, match: Match) -> str:
        old, new, speedup = match.old, match.new, match.speedup
        if not (speedup and speedup.low and speedup.high):
            return f"'{match.name}': {'; '.join(match.notes)}."
        if speedup.low <= 1 <= speedup.high:
            return f"'{match.name}': {match.notes[0]}."
        tolerance = self._found.tolerance
        within = (
            f" That may be within the tolerance of {100 * tolerance:g}%."
            if 1 - tolerance <= speedup.high < 1
            else ""
        )
        rates = f"from {number(old.samples_per_s)} to {number(new.samples_per_s)} samples/s"
        maths = (
            f" And {match.notes[0]}."
            if _has_parted(match)
            else (" But it fails parity in the new sweep." if new.is_wrong else "")
        )
        change = f"{abs(speedup.ratio - 1):.1%} {'faster' if speedup.ratio > 1 else 'slower'}"
        return (
            f"'{match.name}' is {change}, {rates}: {ratio(speedup.ratio)}x (95% interval "
            f"{phrases.interval(speedup)}).{within}{phrases.cause(new, old)}{maths}"
        )


def _is_mended(match: Match) -> bool:
    return match.finding == "not_ok" and match.new.status == "ok"


def _verdict(match: Match) -> str | None:
    return match.speedup.verdict if match.speedup else None


def _has_parted(match: Match) -> bool:
    return bool(match.maths and match.maths.state == "fail")

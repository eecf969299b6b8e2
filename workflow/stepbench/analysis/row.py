"""Defines `Row`: one point, with all that is stored for it."""

import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from typing import Literal

from stepbench import programs
from stepbench.analysis.race.results import RaceResult
from stepbench.analysis.statistics import Speedup, Verdict, throughput
from stepbench.analysis.stored_results import StoredResults
from stepbench.analysis.turns import TurnCheck
from stepbench.passes import of
from stepbench.passes.timing import Pilot
from stepbench.plan.expansion import as_text
from stepbench.programs.base import Program
from stepbench.readers.categories import Categories
from stepbench.records import (
    BatchSearch,
    ChoreKind,
    Curve,
    Evidence,
    Experiment,
    Figures,
    Job,
    Leak,
    Member,
    Parity,
    Peaks,
    Point,
    Profile,
    RankReport,
    Result,
    Round,
    Samples,
    Steps,
    StoppingRule,
    Survey,
    TrainingLog,
)
from stepbench.store import Attempt
from stepbench.worker.protocol import SAYS_NOTHING

_WORST_FIRST = ("crashed", "timeout", "diverged", "no_metric", "oom", "unsupported", "no_effect", "ok")


@dataclass(frozen=True)
class Objection:
    """Says why a point that ran well gets no verdict, and no further rounds."""

    why: str
    voids_figure: bool = False
    """Its throughput itself is wrong, and is not shown."""


NoteKind = Literal[
    "objection",
    "emulated",
    "learning",
    "leak",
    "stands_in",
    "caveat",
    "doubted_switch",
    "parity",
    "crash",
    "counting",
    "selection",
    "run",
]
"""The gravest kind comes first."""


@dataclass(frozen=True)
class Note:
    """Holds something that a reader must know of a point. Code goes by its kind, and never by its words."""

    kind: NoteKind
    text: str


@dataclass(frozen=True, eq=False)
class Row:
    """Holds a point's stored runs, and what was found of them. Only `analysis.judgement` sets the latter."""

    member: Member
    point: Point
    runs: list[tuple[Job, Attempt]]
    """Lists the timed runs that have ended."""
    passes: list[tuple[Job, Attempt]]
    categories: Categories
    stopping_rule: StoppingRule = field(default_factory=StoppingRule)

    objection: Objection | None = None
    baseline: "Row | None" = field(default=None, repr=False)
    parity: Parity | None = None
    parity_against: "Row | None" = field(default=None, repr=False)
    """It is None where a run checks its own result, and the row itself for its work under other switches."""
    awaits_parity: bool = False
    speedup: Speedup | None = None
    evidence: dict[str, Evidence] = field(default_factory=dict)
    recommended: bool = False
    race: RaceResult | None = None
    peaks: Peaks | None = None
    scaling_efficiency: float | None = None
    outcome: Literal["winner", "leaner", "ruled out", "tried"] | None = None
    flaw: str = ""
    """In a search, these two say what became of it and why it was ruled out."""
    typed_notes: tuple[Note, ...] = ()

    @property
    def notes(self) -> list[str]:
        return [note.text for note in self.typed_notes]

    def notes_of(self, *kinds: NoteKind) -> list[str]:
        return [note.text for note in self.typed_notes if note.kind in kinds]

    @property
    def label(self) -> str:
        """Names it for people. Tables and JSON have `member.label`, which a program can rely on."""
        return self.member.title or self.member.label

    @property
    def program(self) -> Program:
        return programs.of(self.point)

    @cached_property
    def results(self) -> list[Result]:
        return [attempt.result for _, attempt in self.runs]

    @cached_property
    def figures(self) -> list[Figures]:
        return [figures for result in self.results if (figures := self.figures_of(result))]

    @cached_property
    def curves(self) -> dict[int, Curve]:
        """In a race, gives the curve of each run by the number of its seed."""
        return {each.round.seed: each.curve for each in self.results if each.curve and each.round}

    def figures_of(self, result: Result) -> Figures | None:
        """Gives a run's figures less what `leave_out` names, or None if it does not count."""
        if not (result.figures and self.turns.keeps(result)):
            return None
        return result.figures.without(self.point.ours("leave_out") or ())

    @cached_property
    def turns(self) -> TurnCheck:
        return TurnCheck.of(self.results, self.pilot)

    @property
    def undisturbed(self) -> Result | None:
        """Gives the launch that sizes its turns, and against which they are checked."""
        return next((each for each in self.results if each.survey), self.pilot)

    @property
    def survey(self) -> Survey | None:
        return self.undisturbed.survey if self.undisturbed else None

    @cached_property
    def chores_ms(self) -> dict[ChoreKind, float]:
        """Gives what each kind of chore adds to a step, on average."""
        kinds = dict.fromkeys(kind for figures in self.figures for kind in figures.chores_ms)
        return {
            kind: statistics.fmean(each.chores_ms.get(kind, 0) for each in self.figures) for kind in kinds
        }

    @property
    def whole_step_ms(self) -> float | None:
        return self.step_ms and self.step_ms + sum(self.chores_ms.values())

    @cached_property
    def doubt(self) -> float:
        """Gives the share of its time that may be wrong, since only the survey has measured it."""
        return max(
            (each.doubt_ms / each.whole_step_ms for each in self.figures if each.whole_step_ms), default=0
        )

    @property
    def steps_seen(self) -> int | None:
        if self.survey:
            return self.survey.steps_seen
        return (len(self.first_steps.step_ms) or None) if self.first_steps else None

    @property
    def total_steps(self) -> int | None:
        return self.point.ours("total_steps") or (self.survey.total_steps if self.survey else None)

    def rates_in(self, unit: str) -> list[float]:
        return [rate for figures in self.figures if (rate := figures.rate(unit))]

    @cached_property
    def rates(self) -> list[float]:
        return [figures.samples_per_s for figures in self.figures]

    @cached_property
    def status(self) -> str:
        """Gives the worst status of its runs: a point that fails one time in three is not `ok`."""
        return min((result.status for result in self.results), key=_WORST_FIRST.index, default="pending")

    @property
    def reason(self) -> str:
        return next((result.reason for result in self.results if result.status == self.status), "")

    @property
    def samples_per_s(self) -> float | None:
        is_void = self.objection and self.objection.voids_figure
        return throughput(self.rates) if self.rates and not is_void else None

    @property
    def verdict(self) -> Verdict | None:
        return "baseline" if self.baseline is self else self.speedup.verdict if self.speedup else None

    @cached_property
    def own_evidence(self) -> dict[str, Evidence]:
        """Gives what its own runs saw. `evidence` is that, set against the baseline's."""
        worst_last = sorted(self.results, key=lambda result: result.status != "ok")
        return {name: seen for result in worst_last for name, seen in result.in_effect.items()}

    @property
    def report(self) -> RankReport | None:
        """Gives rank 0's report from the first run that gave a figure, and if possible evidence too."""
        reports = [result.ranks[0] for result in self.results if result.figures and result.ranks]
        return min(reports, key=lambda report: not report.step_digest, default=None)

    @property
    def device(self) -> str:
        """Names the device that it really used: `cpu`, a GPU, or nothing where that is unknown."""
        return self.report.device if self.report else ""

    @property
    def ranks(self) -> int:
        return self.program.rank_count(self.results)

    @property
    def precision(self) -> str:
        return (self.report and self.report.precision) or self.point.ours("precision") or ""

    @property
    def is_only_a_proof(self) -> bool:
        """Says whether its runs show that it works, while their speed means nothing on this machine."""
        warnings = (warning for result in self.results for warning in result.warnings)
        return self.emulates_fp8 or any(SAYS_NOTHING in warning for warning in warnings)

    @property
    def emulates_fp8(self) -> bool:
        return self.precision == "fp8" and bool(self.report and self.report.device == "cpu")

    @property
    def samples(self) -> Samples | None:
        return self.report.samples if self.report else None

    @property
    def samples_per_step(self) -> float | None:
        counts = [
            each.samples_per_s * each.whole_step_ms / 1000 for each in self.figures if each.whole_step_ms
        ]
        return round(statistics.fmean(counts), 3) if counts else None

    @property
    def peak_memory_mb(self) -> float | None:
        return max((figures.peak_memory_mb or 0 for figures in self.figures), default=0) or None

    @property
    def tensor_memory_mb(self) -> float | None:
        return max((figures.tensor_memory_mb or 0 for figures in self.figures), default=0) or None

    @property
    def compared_memory_mb(self) -> float | None:
        """Gives the memory by which points are compared. On a CPU a process is mostly libraries."""
        return self.tensor_memory_mb or self.peak_memory_mb

    @property
    def leak(self) -> Leak | None:
        """Gives the memory leak of the rank that would run out first."""
        leaks = (rank.leak for result in self.results for rank in result.ranks if rank.leak)
        return min(leaks, key=lambda leak: leak.runs_out_at, default=None)

    @property
    def adds_a_leak(self) -> bool:
        return bool(self.leak and self.baseline and not self.baseline.leak)

    @property
    def payback_steps(self) -> int | None:
        """Counts the steps after which a faster point has made up for its longer compiling."""
        if not (self.baseline and self.speedup and self.verdict == "faster" and self.step_ms):
            return None
        extra_s = (self.mean("compile_s") or 0) - (self.baseline.mean("compile_s") or 0)
        saved_ms = (self.whole_step_ms or 0) * (self.speedup.ratio - 1)
        return math.ceil(1000 * extra_s / saved_ms) if extra_s > 0 else None

    @property
    def joules_per_sample(self) -> float | None:
        spent = [figures.power_w / figures.samples_per_s for figures in self.figures if figures.power_w]
        return statistics.fmean(spent) if spent else None

    @property
    def log(self) -> TrainingLog | None:
        return self.results[0].log if self.results else None

    @property
    def search(self) -> BatchSearch | None:
        return next((attempt.result.search for _, attempt in self.passes if attempt.result.search), None)

    @property
    def step_ms(self) -> float | None:
        if self.log and self.point.source:
            return 1000 / self.log.steps_per_s if self.log.steps_per_s else None
        return self.mean("step_ms")

    @property
    def first_steps(self) -> Steps | None:
        return self.report.steps if self.report else None

    @cached_property
    def profiles(self) -> dict[str, list[Profile]]:
        """Gives its profiles by profiler. ncu comes last, since its times are not those of training."""
        results = [
            attempt.result for _, attempt in (*self.runs, *self.passes) if attempt.result.status == "ok"
        ]
        found = {each.profiler or each.profiles[0].format: each.profiles for each in results if each.profiles}
        return dict(sorted(found.items(), key=lambda entry: entry[0].startswith("ncu")))

    @property
    def changes_seen(self) -> dict[str, Evidence]:
        """Gives the evidence for the settings in which it differs from its baseline."""
        if not self.baseline:
            return {}
        mine, theirs = self.point.settings, self.baseline.point.settings
        return {name: seen for name, seen in self.evidence.items() if mine.get(name) != theirs.get(name)}

    @cached_property
    def metrics(self) -> dict[str, float]:
        names = self.figures[0].metrics if self.figures else {}
        return {name: statistics.fmean(figures.metrics[name] for figures in self.figures) for name in names}

    @property
    def is_wrong(self) -> bool:
        return self.parity is not None and self.parity.is_wrong

    @property
    def parity_reference(self) -> str | None:
        if self.parity_against is self:
            return "its work under the baseline's switches"
        return self.parity_against.label if self.parity_against else None

    @property
    def padding_share(self) -> float | None:
        rates = self.figures[0].rates if self.figures else {}
        return next(
            (1 - rates[unit] / rates[f"padded_{unit}"] for unit in rates if f"padded_{unit}" in rates), None
        )

    @property
    def can_be_judged(self) -> bool:
        return self.status == "ok" and not self.objection

    @cached_property
    def rounds(self) -> dict[str, tuple[Round, Figures]]:
        """Gives each of its rounds that has figures, with those figures, in order."""
        return {
            result.round.id: (result.round, figures)
            for result in self.results
            if result.round and (figures := self.figures_of(result))
        }

    @property
    def way(self) -> str:
        """Says how its rounds were run: in turns, alone, or both."""
        ways = {"in turns" if round.in_turns else "alone" for round, _ in self.rounds.values()}
        return " and ".join(sorted(ways))

    @property
    def pilot(self) -> Result | None:
        return next((attempt.result for job, attempt in self.passes if isinstance(of(job), Pilot)), None)

    @property
    def planned_passes(self) -> list[tuple[Job, Attempt]]:
        """Gives its passes without the pilot, whose failure the first run repeats."""
        return [(job, attempt) for job, attempt in self.passes if of(job).rule]

    @property
    def tuned(self) -> list[list[RankReport]]:
        """Gives the rank reports of each pass that tuned GEMMs."""
        results = (attempt.result for _, attempt in self.passes)
        return [result.ranks for result in results if any(rank.tuned for rank in result.ranks)]

    @property
    def others_share(self) -> float | None:
        shares = [result.others_share for result in self.results if result.others_share is not None]
        return statistics.fmean(shares) if shares else None

    @cached_property
    def rounding(self) -> float:
        """Gives the log of what the last digit may hide if a script always printed one rate, or else 0."""
        steps = [rank.steps for result in self.results for rank in result.ranks if rank.steps]
        printed = {rate for each in steps for rate in each.samples_per_s[each.warmup :]}
        if len(printed) != 1:
            return 0
        rate = next((run.printed.last for run in self.results if run.printed), None) or printed.pop()
        last_digit = 10.0 ** min(0, int(Decimal(str(rate)).normalize().as_tuple().exponent))
        return -math.log(1 - last_digit / 2 / rate)

    def has_too_few_digits_beside(self, other: "Row") -> bool:
        """Says whether each of the two always printed one rate, so that further rounds would add nothing."""
        return bool(self.rounding and other.rounding)

    def mean(self, figure: str) -> float | None:
        """Averages a field of `Figures` over the runs. Compiling counts only where the cache was empty."""
        sources = self.figures
        if figure in ("compile_s", "first_step_s") and any(figures.compile_s for figures in sources):
            launches = [*self.results, *filter(None, [self.pilot])]
            sources = [result.figures for result in launches if result.figures and not result.shared_cache]
        values = [value for figures in sources if (value := getattr(figures, figure)) is not None]
        return statistics.fmean(values) if values else None

    def rate(self, unit: str) -> float | None:
        return throughput(values) if (values := self.rates_in(unit)) else None


def row_of(stored: StoredResults, experiment: Experiment, member: Member, categories: Categories) -> Row:
    ended = [
        (job, stored.attempts[job.id])
        for job in stored.jobs_of(experiment, member)
        if job.id in stored.attempts
    ]
    runs, others = ([each for each in ended if of(each[0]).is_run == wanted] for wanted in (True, False))
    return Row(member, stored.plan.points[member.point], runs, others, categories, experiment.stopping_rule)


def groups(rows: list[Row]) -> list[list[Row]]:
    """Groups the rows that share a baseline, with the baseline first."""
    found: dict[int, list[Row]] = {}
    for row in sorted(rows, key=lambda row: not row.member.leads):
        found.setdefault(row.member.group, []).append(row)
    return list(found.values())


def varying_settings(rows: Iterable[Row]) -> list[str]:
    """Names the settings that differ among the points that have them."""
    seen: dict[str, set[str]] = {}
    for row in rows:
        for name, value in row.point.settings.items():
            seen.setdefault(name, set()).add(as_text(value))
    return [name for name, values in seen.items() if len(values) > 1]

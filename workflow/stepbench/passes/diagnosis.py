"""The two launches of `stepbench profile`: a survey that samples its stack, and the trials of cures."""

import statistics
from dataclasses import replace
from pathlib import Path

import msgspec

from stepbench import records
from stepbench.errors import InputError
from stepbench.passes.base import Pass
from stepbench.passes.timing import WithFigures
from stepbench.programs import sampled_time, surveys
from stepbench.programs.base import Outcome
from stepbench.records import Job, Request, Survey
from stepbench.records.diagnosis import Diagnosis
from stepbench.worker.diagnosis.protocol import (
    GRAPH_BREAKS_SUFFIX,
    HELPERS,
    SAMPLES_SUFFIX,
    TRIALS_SUFFIX,
    CureName,
    GraphBreak,
    Sample,
    Trials,
)
from stepbench.worker.protocol import rank_file

_DIAGNOSIS = "diagnosis.json"
_WITHOUT_AN_END = 10**6


class Sampling(WithFigures):
    kind, task = "sampling", "sampled_survey"
    is_capped = True

    @classmethod
    def job(cls, point: str) -> Job:
        return Job(f"{point}-{cls.kind}", cls.kind, point)

    @staticmethod
    def read(folder: Path) -> Diagnosis:
        return records.load(folder / _DIAGNOSIS, Diagnosis)

    def conclude(self, request: Request, outcome: Outcome) -> None:
        super().conclude(request, outcome)
        folder, figures, survey = Path(request.folder), outcome.figures, outcome.ranks[0].survey
        if outcome.failure or not (figures and figures.whole_step_ms and survey):
            return
        chores_ms = {kind: ms for kind, ms in figures.chores_ms.items() if ms > 0}
        steps, in_full = surveys.split_steps(outcome.workers)
        if survey.grown_step_ms and survey.grew_by > 1:
            at_first = (steps[place].plain_ms for place in sampled_time.first_steps(steps, survey))
            chores_ms["growth"] = max(0, survey.grown_step_ms - statistics.median(at_first))
        plain_ms = figures.whole_step_ms - sum(chores_ms.values())
        in_helpers = _take_samples(folder, HELPERS, f"*.{SAMPLES_SUFFIX}")
        ranks = [
            sampled_time.SampledRank(
                _take_samples(folder, each.rank, SAMPLES_SUFFIX), in_helpers, steps, in_full, survey, plain_ms
            )
            for each in outcome.workers
        ]
        if not all(each.has_enough_samples for each in ranks):
            raise InputError("its steps end too soon to be sampled; let it train for at least a second")
        shown = ranks[(slow_rank := sampled_time.slow_rank(ranks)) or 0]
        chores = [shown.chore(kind, ms) for kind, ms in chores_ms.items()]
        first = outcome.workers[0]
        breaks = Path(rank_file(folder, 0, GRAPH_BREAKS_SUFFIX)).read_bytes()
        timed_breaks = [
            replace(each, ms=shown.between_graphs_ms(each.line))
            for each in msgspec.json.decode(breaks, type=list[GraphBreak])
        ]
        found = Diagnosis(
            shown.phases(),
            chores,
            shown.lines(),
            shown.layers_ms(),
            first.batches.loader_workers,
            slow_rank,
            first.operators,
            first.has_loader,
            sorted(timed_breaks, key=lambda each: -each.ms),
            shown.between_graphs_ms(),
        )
        records.save(folder / _DIAGNOSIS, found)


class Curing(Pass):
    kind, task = "cures", "cures"

    @classmethod
    def job(cls, point: str, survey: Survey, cures: list[CureName]) -> Job:
        has_an_end = survey.total_steps or survey.stopped_by
        steps = survey.warmup, (survey.total_steps or survey.steps_seen) if has_an_end else _WITHOUT_AN_END
        return Job(f"{point}-{cls.kind}", cls.kind, point, steps=steps, cures=tuple(cures))

    @staticmethod
    def read(folder: Path) -> Trials:
        """Gives the trials that had ended, however the launch did."""
        path = Path(rank_file(folder, 0, TRIALS_SUFFIX))
        return msgspec.json.decode(path.read_bytes(), type=Trials) if path.exists() else Trials()


def _take_samples(folder: Path, rank: object, suffix: str) -> list[Sample]:
    """Reads the samples, and removes their files, which are large."""
    found = []
    for path in folder.glob(Path(rank_file(".", rank, suffix)).name):
        whole_lines = path.read_bytes().rpartition(b"\n")[0]  # Its process was killed while it sampled.
        found += msgspec.json.Decoder(Sample).decode_lines(whole_lines)
        path.unlink()
    return found

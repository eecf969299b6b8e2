"""Gives, for each table, the records that one point adds to it."""

from collections.abc import Iterator
from typing import Any

import msgspec

from stepbench.analysis import costs, units, utilisation, whole_run
from stepbench.analysis.advice.cures import of_a_point, products_of
from stepbench.analysis.advice.roofline import Product
from stepbench.analysis.findings import Gain
from stepbench.analysis.profile_diff import Change
from stepbench.analysis.row import Row, varying_settings
from stepbench.analysis.statistics import Speedup
from stepbench.analysis.why import Why, why
from stepbench.plan.expansion import as_text
from stepbench.records import Figures, Profile, Result

Record = dict[str, Any]
SERIES = ["step", "timed", "step_ms", "loss", "lr", "skipped", "samples_per_s", "disturbed", "set_aside"]


def settings(rows: list[Row]) -> list[Record]:
    """Gives a record for each point, of the settings that vary among them."""
    names = varying_settings(row for row in rows if not row.point.source)
    given = ({} if row.point.source else row.point.settings for row in rows)
    return [
        {f"set.{name}": None if each.get(name) is None else as_text(each[name]) for name in names}
        for each in given
    ]


def of_speedup(speedup: Speedup | None) -> Record:
    return {
        "speedup": speedup and speedup.figure,
        "speedup_low": speedup and speedup.low,
        "speedup_high": speedup and speedup.high,
        "verdict": speedup and speedup.verdict,
    }


def summary(row: Row) -> Iterator[Record]:
    first = row.figures[0] if row.figures else Figures(0)
    advice, run = of_a_point(row), whole_run.forecast(row)
    bound = advice.bounds[0] if advice.bounds else None
    yield {
        "workload": row.point.workload,
        "status": row.status,
        "samples_per_s": row.samples_per_s,
        "step_ms": row.step_ms,
        "baseline": row.baseline and row.baseline.member.label,
        "speedup": 1.0 if row.baseline is row else row.speedup and row.speedup.figure,
        "speedup_low": row.speedup and row.speedup.low,
        "speedup_high": row.speedup and row.speedup.high,
        "verdict": row.verdict,
        "parity": row.parity and row.parity.state,
        "params": first.params,
        "flops_per_sample": next(filter(None, (each.flops_per_sample for each in row.figures)), None),
        "mfu": utilisation.mfu(row),
        "peak_memory_mb": row.peak_memory_mb,
        "tensor_memory_mb": row.tensor_memory_mb,
        "runs": len(row.rates),
        "data_wait_share": row.mean("data_wait_share"),
        "padding_share": row.padding_share,
        "first_step_s": row.mean("first_step_s"),
        "compile_s": row.mean("compile_s"),
        "checkpoint_s": row.mean("checkpoint_s"),
        "skipped_updates": row.mean("skipped_updates"),
        "scaling_efficiency": row.scaling_efficiency,
        "recommended": "true" if row.recommended else None,
        "more_repeats": row.speedup and row.speedup.more_repeats,
        "parity_against": _parity_against(row),
        **{
            f"parity_{name}": row.parity and row.parity.errors.get(name)
            for name in ("loss", "gradients", "update")
        },
        "parity_worst_tensor": row.parity and row.parity.worst,
        "parity_worst_error": row.parity and row.parity.errors.get("worst_gradient"),
        "parity_step": row.parity and row.parity.step,
        "mfu_measured": utilisation.mfu_measured(row),
        "max_batch": row.search and row.search.batch,
        "power_w": row.mean("power_w"),
        "joules_per_sample": row.joules_per_sample,
        "reason": row.reason
        or row.flaw
        or (row.parity.detail if row.parity and row.parity.state != "pass" else ""),
        "evidence": "; ".join(f"{name}: {seen.state} ({seen.seen})" for name, seen in row.evidence.items()),
        "notes": "; ".join(row.notes),
        "rounds": (row.speedup and row.speedup.rounds) or len(row.rounds) or None,
        "measured": row.way,
        "cost_per_million_samples": costs.per_million_samples(row),
        "samples_per_step": row.samples_per_step if row.samples_per_s else None,
        "bound": bound and bound.kind,
        "bound_share": bound and bound.share,
        "bound_most_gain": bound and bound.most_gain,
        "bound_cure": bound and advice.cure(bound),
        "search": row.outcome,
        "payback_steps": row.payback_steps,
        "samples_counted": row.samples and row.samples.how,
        "evaluation_s": row.mean("evaluation_s"),
        "others_share": row.others_share,
        "out_of_memory_step": row.leak and row.leak.runs_out_at,
        "unit": (units.shared(row, row.baseline) if row.baseline else units.of(row)) if row.rates else None,
        "steps_seen": row.steps_seen,
        "total_steps": row.total_steps,
        "startup_s": row.survey and row.survey.startup_s,
        "run_s": run and run.seconds,
        "run_cost": run and run.cost,
        "target": row.race and row.race.level,
        "time_to_target_s": row.race and row.race.median("seconds"),
        "steps_to_target": row.race and (steps := row.race.median("steps")) and round(steps),
        "samples_to_target": row.race and (samples := row.race.median("samples")) and round(samples),
        "cost_to_target": costs.to_the_target(row),
        **{f"{kind}_ms_per_step": ms for kind, ms in row.chores_ms.items()},
        **{f"{unit}_per_s": row.rate(unit) for unit in first.rates},
        **row.metrics,
    }


def runs(row: Row) -> Iterator[Record]:
    for job, attempt in row.runs:
        result, figures = attempt.result, attempt.result.figures
        yield {
            "repeat": job.repeat,
            "run_id": job.id,
            "status": result.status,
            "reason": result.reason,
            "started": result.started,
            "finished": result.finished,
            "samples_per_s": figures and figures.samples_per_s,
            "step_ms": figures and figures.step_ms,
            "first_loss": figures and figures.first_loss,
            "final_loss": figures and figures.final_loss,
            "path": str(attempt.folder),
            "warnings": "; ".join(result.warnings),
            "timed_s": max((rank.window_s or 0 for rank in result.ranks), default=0) or None,
            "round": result.round and result.round.id,
            "others_share": result.others_share,
            **_of_a_seed(row, result),
            **{f"{unit}_per_s": rate for unit, rate in (figures.rates if figures else {}).items()},
        }


def _of_a_seed(row: Row, result: Result) -> Record:
    finish = row.race.finishes.get(result.round.seed) if row.race and result.round else None
    reached = finish if finish and finish.has_reached else None
    return {
        "time_to_target_s": reached and reached.seconds,
        "steps_to_target": reached and reached.steps and round(reached.steps),
        "ending": result.curve and result.curve.ending,
    }


def steps(row: Row) -> Iterator[Record]:
    for job, attempt in row.runs:
        ranks: list[tuple[int | None, Record]] = []
        if (log := attempt.result.log) and log.steps:
            logged = ("step", "step_ms", "loss", "lr")
            ranks.append((None, {name: [getattr(step, name) for step in log.steps] for name in logged}))
        for rank in attempt.result.ranks:
            if (steps := rank.steps) and (count := len(steps.step_ms or steps.samples_per_s)):
                places = {
                    "step": list(range(1, count + 1)),
                    "timed": [n >= steps.warmup for n in range(count)],
                }
                ranks.append((rank.rank, msgspec.structs.asdict(steps) | places))
        for number, series in ranks:
            place = {"repeat": job.repeat, "run_id": job.id, "rank": number}
            names = tuple(name for name in SERIES if series.get(name))
            for cells in zip(*(series[name] for name in names), strict=True):
                yield place | dict(zip(names, cells, strict=True))


def _profiles(row: Row) -> Iterator[tuple[Record, Profile]]:
    for profiler, profiles in row.profiles.items():
        for place, profile in enumerate(profiles):
            rank = place if profile.rank is None else profile.rank
            yield {"profiler": profiler, "rank": rank, "steps": profile.steps}, profile


def kernels(row: Row) -> Iterator[Record]:
    for place, profile in _profiles(row):
        for kernel, category in row.categories.of_all(profile):
            yield place | msgspec.structs.asdict(kernel) | {"category": category}


def timelines(row: Row) -> Iterator[Record]:
    for place, profile in _profiles(row):
        if timeline := profile.timeline:
            yield place | msgspec.structs.asdict(timeline) | {"overlap_share": timeline.overlap_share}


def gemms(row: Row) -> Iterator[Record]:
    for place, profile in _profiles(row):
        rated = {id(each.gemm): each for each in products_of(row, profile)}
        for gemm in profile.gemms:
            yield place | msgspec.structs.asdict(gemm) | {"tflops": gemm.tflops} | roof(rated.get(id(gemm)))


def roof(product: Product | None) -> Record:
    return {
        "flops_per_byte": product and product.flops_per_byte,
        "roof_tflops": product and product.roof_tflops,
        "roof_share": product and product.roof_share,
        "misaligned": product and " ".join(map(str, product.misaligned)),
    }


def differences(row: Row) -> Iterator[Record]:
    if row.baseline and row.baseline is not row and isinstance(found := why(row, row.baseline), Why):
        yield from ({"against": row.baseline.member.label} | each for each in terms(found))


def terms(found: Why) -> Iterator[Record]:
    kinds: dict[str, list[Change]] = {
        "total": [found.total],
        "category": found.categories,
        "rest": found.rest,
        "kernel": found.kernels,
    }
    for kind, own in kinds.items():
        for change in own:
            yield {
                "kind": kind,
                "name": change.name,
                "before_ms": change.before_ms,
                "after_ms": change.after_ms,
                "category": change.category if kind == "kernel" else "",
                "change_ms": change.change_ms,
                "old_names": "\n".join(change.old_names),
                "new_names": "\n".join(change.new_names),
            }


def of_gain(gain: Gain) -> Record:
    return {
        "kind": gain.pair.kind,
        "change": gain.pair.change,
        "against": gain.without_it.member.label,
        **of_speedup(gain.speedup),
        "more_repeats": gain.speedup and gain.speedup.more_repeats,
    }


def _parity_against(row: Row) -> str | None:
    other = row.parity_against
    return other.member.label if other and other is not row else row.parity_reference

"""The CSV tables."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from stepbench.analysis.row import Row
from stepbench.analysis.summary import Comparison, Gain
from stepbench.analysis.why import Why, why
from stepbench.plan.expansion import as_text
from stepbench.records import Figures, Profile, write_whole

Record = dict[str, Any]

_COLUMNS = {
    "summary": "experiment point workload status samples_per_s step_ms baseline speedup speedup_low "
    "speedup_high verdict parity params flops_per_sample mfu peak_memory_mb runs data_wait_share "
    "padding_share "
    "first_step_s compile_s checkpoint_s skipped_updates scaling_efficiency recommended more_repeats "
    "parity_against parity_loss parity_gradients parity_update parity_worst_tensor mfu_measured power_w "
    "joules_per_sample max_batch reason evidence notes",
    "runs": "experiment point repeat run_id status reason started finished samples_per_s step_ms first_loss "
    "final_loss path warnings",
    "steps": "experiment point repeat rank step timed step_ms loss lr skipped samples_per_s",
    "kernels": "experiment point profiler rank name category calls total_ns steps",
    "timelines": "experiment point profiler rank steps span_ns idle_ns compute_ns comm_ns exposed_comm_ns "
    "exposed_copy_ns overlap_share",
    "gemms": "experiment point profiler rank steps batch m n k dtype calls total_ns tflops",
    "why": "experiment point against kind name category before_ms after_ms change_ms",
    "ladder": "experiment point kind change against speedup speedup_low speedup_high verdict more_repeats",
}
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE)


def write_tables(comparisons: list[Comparison], folder: Path) -> None:
    gains = [gain for comparison in comparisons for gain in comparison.gains]
    sources: dict[str, Callable[[Row], Iterator[Record]]] = {
        "summary": _summary,
        "runs": _runs,
        "steps": _steps,
        "kernels": _kernels,
        "timelines": _timelines,
        "gemms": _gemms,
        "why": _why,
        "ladder": lambda row: (_gain(gain) for gain in gains if gain.with_it is row),
    }
    for name, source in sources.items():
        records = [
            {"experiment": comparison.experiment.name, "point": row.label, **record}
            for comparison in comparisons
            for row in comparison.rows
            for record in source(row)
        ]
        if name == "summary":
            _add_settings(records, [row for comparison in comparisons for row in comparison.rows])
        write_whole(folder / f"{name}.csv", as_csv(_COLUMNS[name].split(), records))


def as_csv(columns: list[str], records: list[Record]) -> bytes:
    """`columns` come first, then any others that the records have."""
    text = io.StringIO()
    writer = csv.DictWriter(
        text, list(dict.fromkeys([*columns, *(key for record in records for key in record)]))
    )
    writer.writeheader()
    writer.writerows({key: _cell(value) for key, value in record.items()} for record in records)
    return text.getvalue().encode(errors="replace")


def varying_settings(rows: Iterable[Row]) -> list[str]:
    """Those that differ among the points that have them."""
    seen: dict[str, set[str]] = {}
    for row in rows:
        for name, value in row.point.settings.items():
            seen.setdefault(name, set()).add(as_text(value))
    return [name for name, values in seen.items() if len(values) > 1]


def _cell(value: Any) -> Any:
    """A spreadsheet would run a user's text that starts like a formula."""
    is_formula = isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value)
    return f"'{value}" if is_formula else value


def _add_settings(records: list[Record], rows: list[Row]) -> None:
    for name in varying_settings(row for row in rows if not row.point.source):
        for record, row in zip(records, rows, strict=True):
            value = None if row.point.source else row.point.settings.get(name)
            record[f"set.{name}"] = None if value is None else as_text(value)


def _summary(row: Row) -> Iterator[Record]:
    first = row.figures[0] if row.figures else Figures(0)
    yield {
        "workload": row.point.workload,
        "status": row.status,
        "samples_per_s": row.samples_per_s,
        "step_ms": row.step_ms,
        "baseline": row.baseline and row.baseline.label,
        "speedup": 1.0 if row.baseline is row else row.speedup and row.speedup.ratio,
        "speedup_low": row.speedup and row.speedup.low,
        "speedup_high": row.speedup and row.speedup.high,
        "verdict": row.verdict,
        "parity": row.parity and row.parity.state,
        "params": first.params,
        "flops_per_sample": first.flops_per_sample,
        "mfu": row.mfu,
        "peak_memory_mb": row.peak_memory_mb,
        "runs": len(row.rates),
        "data_wait_share": row.mean("data_wait_share"),
        "padding_share": row.padding_share,
        "first_step_s": row.mean("first_step_s"),
        "compile_s": row.mean("compile_s"),
        "checkpoint_s": row.mean("checkpoint_s"),
        "skipped_updates": row.mean("skipped_updates"),
        "scaling_efficiency": row.scaling_efficiency,
        "recommended": row.recommended,
        "more_repeats": row.speedup and row.speedup.more_repeats,
        "parity_against": row.parity_against and row.parity_against.label,
        **{
            f"parity_{name}": row.parity and row.parity.errors.get(name)
            for name in ("loss", "gradients", "update")
        },
        "parity_worst_tensor": row.parity and row.parity.worst,
        "mfu_measured": row.mfu_measured,
        "max_batch": row.search and row.search.batch,
        "power_w": row.mean("power_w"),
        "joules_per_sample": row.joules_per_sample,
        "reason": row.reason or (row.parity.detail if row.parity and row.is_wrong else ""),
        "evidence": "; ".join(f"{name}: {seen.state} ({seen.seen})" for name, seen in row.evidence.items()),
        "notes": "; ".join(row.notes),
        **{f"{unit}_per_s": row.rate(unit) for unit in first.rates},
        **row.metrics,
    }


def _runs(row: Row) -> Iterator[Record]:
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
            **{f"{unit}_per_s": rate for unit, rate in (figures.rates if figures else {}).items()},
        }


def _steps(row: Row) -> Iterator[Record]:
    for job, attempt in row.runs:
        for step in attempt.result.log.steps if attempt.result.log else []:
            yield dict(repeat=job.repeat, step=step.step, step_ms=step.step_ms, loss=step.loss, lr=step.lr)
        for rank in attempt.result.ranks:
            if steps := rank.steps:
                series = {
                    name: getattr(steps, name)
                    for name in ("step_ms", "loss", "lr", "skipped", "samples_per_s")
                }
                series = {name: values for name, values in series.items() if values}
                for index, values in enumerate(zip(*series.values(), strict=True)):
                    place = {
                        "repeat": job.repeat,
                        "rank": rank.rank,
                        "step": index + 1,
                        "timed": index >= steps.warmup,
                    }
                    yield place | dict(zip(series, values, strict=True))


def _profiles(row: Row) -> Iterator[tuple[Record, Profile]]:
    for profiler, profiles in row.profiles.items():
        for place, profile in enumerate(profiles):
            rank = place if profile.rank is None else profile.rank
            yield {"profiler": profiler, "rank": rank, "steps": profile.steps}, profile


def _kernels(row: Row) -> Iterator[Record]:
    for place, profile in _profiles(row):
        for kernel, category in row.categories.of_all(profile):
            yield place | msgspec.structs.asdict(kernel) | {"category": category}


def _timelines(row: Row) -> Iterator[Record]:
    for place, profile in _profiles(row):
        if timeline := profile.timeline:
            yield place | msgspec.structs.asdict(timeline) | {"overlap_share": timeline.overlap_share}


def _gemms(row: Row) -> Iterator[Record]:
    for place, profile in _profiles(row):
        for gemm in profile.gemms:
            yield place | msgspec.structs.asdict(gemm) | {"tflops": gemm.tflops}


def _why(row: Row) -> Iterator[Record]:
    if row.baseline and row.baseline is not row and isinstance(found := why(row, row.baseline), Why):
        kinds = {
            "total": [found.total],
            "category": found.categories,
            "rest": found.rest,
            "kernel": found.kernels,
        }
        for kind, terms in kinds.items():
            for term in terms:
                yield {"against": row.baseline.label, "kind": kind, **vars(term), "change_ms": term.change_ms}


def _gain(gain: Gain) -> Record:
    speedup = gain.speedup
    return {
        "kind": gain.pair.kind,
        "change": gain.pair.change,
        "against": gain.without_it.label,
        "speedup": speedup and speedup.ratio,
        "speedup_low": speedup and speedup.low,
        "speedup_high": speedup and speedup.high,
        "verdict": speedup and speedup.verdict,
        "more_repeats": speedup and speedup.more_repeats,
    }

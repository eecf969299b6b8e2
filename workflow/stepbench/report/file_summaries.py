"""Prints the output of `stepbench kernels` and `stepbench log`."""

import sys
from collections import Counter
from pathlib import Path
from typing import Any

import msgspec

from stepbench.analysis.advice.cures import Advice, of_a_file
from stepbench.analysis.breakdown import of_profiles
from stepbench.readers.categories import Categories
from stepbench.readers.kernel_names import shortened
from stepbench.records import Profile, TrainingLog
from stepbench.records.log import WorkUnit
from stepbench.report import advising
from stepbench.report.console import console, table
from stepbench.report.numbers import number, percent, time_span

_NAME_CHARS = 110


def profile_json(profile: Profile, categories: Categories) -> dict[str, Any]:
    found = msgspec.to_builtins(profile) | {"warnings": profile.notes}
    for entry, kernel in zip(found["kernels"], profile.kernels, strict=True):
        entry["category"] = categories.of_kernel(kernel)
    for copy in found["copies"]:
        copy["category"] = "copy"
    advice = _advice(profile, categories)
    rated = {id(each.gemm): each for each in advice.products}
    for entry, gemm in zip(found["gemms"], profile.gemms, strict=True):
        product = rated.get(id(gemm))
        entry["tflops"], entry["roof_share"] = gemm.tflops, product and product.roof_share
        entry["misaligned"] = product.misaligned if product else []
    found["bounds"] = [
        {"kind": each.kind, "share": each.share, "most_gain": each.most_gain, "cure": advice.cure(each)}
        for each in advice.bounds
    ]
    if profile.timeline:
        found["timeline"]["overlap_share"] = profile.timeline.overlap_share
    return found


def log_json(log: TrainingLog) -> dict[str, Any]:
    whole = {f"whole_{unit}_per_s": log.whole_rate(unit) for unit in ("samples", "tokens")}
    return msgspec.to_builtins(log) | whole | {"warnings": log.notes}


def _advice(profile: Profile, categories: Categories) -> Advice:
    return of_a_file(of_profiles(profile.format, [profile], categories))


def print_json(value: object) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(value) + b"\n")


def print_profile(path: Path, profile: Profile, categories: Categories, top: int) -> None:
    out, kind = console(), "operators" if profile.on_cpu else "kernels"
    entries = sorted(categories.of_all(profile), key=lambda entry: -entry[0].total_ns)
    total_ns = sum(kernel.total_ns for kernel, _ in entries)
    steps = f", {profile.steps} step{'s' if profile.steps > 1 else ''}" if profile.steps else ""
    copies_ns = sum(copy.total_ns for copy in profile.copies)
    times = f"{len(profile.kernels):,} {kind} in {number((total_ns - copies_ns) / 1e6)} ms"
    copies = f", copies in {number(copies_ns / 1e6)} ms" if profile.copies else ""
    out.print(f"{path}: {profile.format}{steps}, {times}{copies}", soft_wrap=True)
    if not entries:
        return
    timed, by_category = ("ms", "share"), Counter[str]()
    kernels = table("", "ms", "share", "calls", "category", "name", numeric=(*timed, "calls"))
    for place, (kernel, category) in enumerate(entries):
        by_category[category] += kernel.total_ns
        if place < top:
            name = shortened(kernel.name, _NAME_CHARS)
            kernels.add_row(*_timed(kernel.total_ns, total_ns), f"{kernel.calls:,}", category, name)
    if len(entries) > top:
        kernels.caption = f"and {len(entries) - top:,} more; --top shows them"
    shares = table("", *timed, "category", numeric=timed)
    for category, time_ns in by_category.most_common():
        shares.add_row(*_timed(time_ns, total_ns), category)
    out.print(kernels, shares)

    if timeline := profile.timeline:
        parts = table("", *timed, "timeline of the busiest device", numeric=timed)
        for part, time_ns in timeline.parts().items():
            parts.add_row(*_timed(time_ns, timeline.span_ns), part)
        out.print(parts)
        if timeline.overlap_share is not None:
            out.print(f"{percent(timeline.overlap_share)} of the communication ran beside compute.\n")
    advice = _advice(profile, categories)
    if profile.gemms:
        shares_of_roof = {id(each.gemm): each.roof_share for each in advice.products}
        columns = ("batch", "M", "N", "K", "calls", "ms", "TFLOP/s", "of its roof")
        gemms = table("", "GEMM type", *columns, numeric=columns)
        for gemm in profile.gemms[:top]:
            counts = (f"{count:,}" for count in (gemm.batch, gemm.m, gemm.n, gemm.k, gemm.calls))
            gemms.add_row(
                gemm.dtype,
                *counts,
                number(gemm.total_ns / 1e6),
                number(gemm.tflops),
                percent(shares_of_roof.get(id(gemm))),
            )
        gemms.caption = f"the roofs are from {advice.roofs.source}" if advice.roofs else None
        out.print(gemms)
    elif profile.format == "kineto" and by_category["gemm"]:
        out.print("GEMMs by shape need a trace with CPU activity and record_shapes=True.")
    for sentence in advising.sentences(advice):
        out.print(sentence, soft_wrap=True)


def _timed(time_ns: int, total_ns: int) -> tuple[str, str]:
    return number(time_ns / 1e6), percent(time_ns / total_ns if total_ns else None)


def pauses_of(log: TrainingLog) -> str:
    if log.paused_s is None or not log.training_share:
        return "the log does not show how long they are" if log.has_rate else ""
    if not log.pauses:
        return "none"
    share = max(0, 1 - log.training_share)
    return f"{log.pauses:,}, of {time_span(log.paused_s)} in all, or {share:.0%} of the time"


def print_log(path: Path, log: TrainingLog) -> None:
    def rates(unit: WorkUnit, scope: str = "") -> str:
        whole = log.whole_rate(unit)
        return f"{number(log.rate(unit))}{scope}" + (f"; {number(whole)} with all pauses" if whole else "")

    facts = {
        "samples/s": log.samples_per_s
        and rates("samples", " over all ranks" if log.scope == "global" else " per rank"),
        "epochs/s" if log.step_is_an_epoch else "steps/s": rates("steps"),
        "tokens/s": rates("tokens"),
        "pauses": pauses_of(log),
        "taken from": log.basis if log.has_rate else None,
        "samples from": log.fields.get("samples"),
        "tokens from": log.fields.get("tokens"),
        "stated": log.fields.get("batch") if log.samples_per_s or log.tokens_per_s else None,
        "loss from": log.fields.get("loss"),
        "ranks": log.ranks,
        "logged steps": log.logged_steps,
        "last loss": next((number(step.loss) for step in reversed(log.steps) if step.loss is not None), None),
        "its own check": log.parity and f"{log.parity.state}: {log.parity.detail}",
        **{name: value if isinstance(value, str) else number(value) for name, value in log.facts.items()},
    }
    print(f"{path}: {log.format}")
    width = max(map(len, facts)) + 2
    for name, value in facts.items():
        if value:
            print(f"  {name:{width}}{value}")

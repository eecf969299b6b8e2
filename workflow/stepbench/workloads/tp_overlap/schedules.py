"""The schedules. Each allocates its buffers, and gives the step to be timed.

With P ranks, M tokens, hidden width H and feed-forward width F, one rank holds:

| Problem        | x       | weight  | out     |
| all_gather     | M/P x H | F/P x H | M x F/P |
| reduce_scatter | M x F/P | H x F/P | M/P x H |
| bulk           | M x H   | F x H   | M x F   |
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from stepbench.workloads.tp_overlap.settings import Settings
from stepbench.workloads.tp_overlap.transports import Transport, Wait

Run = Callable[[], object]


@dataclass
class Problem:
    settings: Settings
    link: Transport
    x: Tensor
    weight: Tensor
    out: Tensor
    sent: Tensor | None = None
    """What a bulk schedule's collective reads; it has nothing to do with the GEMM."""
    received: Tensor | None = None

    def gemm(self, x: Tensor, weight: Tensor, out: Tensor) -> None:
        if x.ndim == 2:
            torch.mm(x, weight.T, out=out)
        else:
            torch.bmm(x, weight.T.expand(len(x), -1, -1), out=out)

    def collective(self, target: Tensor, source: Tensor) -> Wait:
        return getattr(self.link, self.settings.collective)(target, source)

    def by_rank(self, rows: Tensor) -> Tensor:
        return rows.unflatten(0, (self.link.ranks, -1))


def pose(settings: Settings, link: Transport) -> Problem:
    assert settings.ffn
    tokens, hidden, ffn, ranks = settings.tokens, settings.hidden, settings.ffn, link.ranks
    part, whole = (tokens // ranks, hidden), (ranks, tokens // ranks, hidden)
    if settings.is_bulk:
        source, target = (part, whole) if settings.collective == "all_gather" else (whole, part)
        operands = link.local(tokens, hidden), link.local(ffn, hidden), link.local(tokens, ffn)
        return Problem(settings, link, *operands, link.sendable(*source), link.local(*target))
    ffn //= ranks
    if settings.collective == "all_gather":
        return Problem(settings, link, link.sendable(*part), link.local(ffn, hidden), link.local(tokens, ffn))
    return Problem(settings, link, link.local(tokens, ffn), link.local(hidden, ffn), link.local(*part))


def halves(p: Problem) -> tuple[Run, Callable[[], Wait]]:
    """Gives two functions: one runs the whole GEMM, and one starts the whole collective."""
    if (sent := p.sent) is not None and (received := p.received) is not None:
        return lambda: p.gemm(p.x, p.weight, p.out), lambda: p.collective(received, sent)
    if p.settings.collective == "all_gather":
        whole = p.link.local(p.link.ranks, *p.x.shape).normal_()
        return lambda: p.gemm(whole.flatten(0, 1), p.weight, p.out), lambda: p.collective(whole, p.x)
    whole = p.link.sendable(p.link.ranks, *p.out.shape).normal_()
    return lambda: p.gemm(p.x, p.weight, whole.flatten(0, 1)), lambda: p.collective(p.out, whole)


def serial(p: Problem) -> Run:
    """Runs the two in turn, with no host synchronisation, which would flatter the other schedules."""
    gemm, start = halves(p)
    if p.settings.collective == "all_gather":
        return lambda: (start()(), gemm())
    return lambda: (gemm(), start()())


def bulk(p: Problem) -> Run:
    gemm, start = halves(p)

    def step() -> None:
        wait = start()
        gemm()
        wait()

    return step


def pipelined_all_gather(p: Problem) -> Run:
    """Each rank's rows are cut in chunks. One is multiplied while the later ones are gathered."""
    parts = p.x.unflatten(0, (p.settings.chunks, -1))
    gathered = p.link.local(len(parts), p.link.ranks, *parts.shape[1:])
    outs = p.by_rank(p.out).unflatten(1, (len(parts), -1)).unbind(1)

    def step() -> None:
        waits = [p.link.all_gather(whole, part) for whole, part in zip(gathered, parts, strict=True)]
        for wait, whole, out in zip(waits, gathered, outs, strict=True):
            wait()
            p.gemm(whole, p.weight, out)

    return step


def pipelined_reduce_scatter(p: Problem) -> Run:
    """The output's columns are cut in chunks. One is reduced while the next is computed."""
    weights = p.weight.chunk(p.settings.chunks)
    products = p.link.sendable(len(weights), len(p.x), len(weights[0]))
    reduced = p.link.local(len(weights), len(p.out), len(weights[0]))

    def step() -> None:
        waits = []
        for weight, product, part in zip(weights, products, reduced, strict=True):
            p.gemm(p.x, weight, product)
            waits.append(p.link.reduce_scatter(part, p.by_rank(product)))
        for wait, part, columns in zip(waits, reduced, p.out.chunk(len(weights), 1), strict=True):
            wait()
            columns.copy_(part)

    return step


def ring_all_gather(p: Problem) -> Run:
    """At turn i, rank r multiplies the rows of rank r - i while it passes them on."""
    rank, ranks, outs = p.link.rank, p.link.ranks, p.by_rank(p.out)
    blocks = [p.x, *p.link.sendable(ranks - 1, *p.x.shape)]

    def step() -> None:
        for turn in range(ranks - 1):
            wait = p.link.shift(blocks[turn + 1], blocks[turn], 1)
            p.gemm(blocks[turn], p.weight, outs[(rank - turn) % ranks])
            wait()
        p.gemm(blocks[-1], p.weight, outs[(rank + 1) % ranks])

    return step


def ring_reduce_scatter(p: Problem) -> Run:
    """At turn i, rank r computes the rows of rank r + i, which go straight there during the next turn."""
    rank, ranks, rows = p.link.rank, p.link.ranks, p.by_rank(p.x)
    outgoing, partials = p.link.sendable(ranks - 1, *p.out.shape), p.link.local(ranks, *p.out.shape)

    def step() -> None:
        waits = []
        for turn, block in enumerate(outgoing, 1):
            p.gemm(rows[(rank + turn) % ranks], p.weight, block)
            waits.append(p.link.shift(partials[turn], block, turn))
        p.gemm(rows[rank], p.weight, partials[0])
        for wait in waits:
            wait()
        torch.sum(partials, 0, out=p.out)

    return step


SCHEDULES: dict[str, dict[str, Callable[[Problem], Run]]] = {
    "serial": {"all_gather": serial, "reduce_scatter": serial},
    "pipelined": {"all_gather": pipelined_all_gather, "reduce_scatter": pipelined_reduce_scatter},
    "ring": {"all_gather": ring_all_gather, "reduce_scatter": ring_reduce_scatter},
    "bulk": {"all_gather": bulk, "reduce_scatter": bulk},
    "bulk_serial": {"all_gather": serial, "reduce_scatter": serial},
}

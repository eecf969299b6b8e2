"""Matrix products by shape, from a PyTorch trace that recorded shapes."""

import bisect
from collections import defaultdict
from collections.abc import Iterable

from stepbench.readers.categories import Categories
from stepbench.readers.profiles.kineto_events import Event
from stepbench.records import Gemm
from stepbench.switches.trace import TYPE_NAMES

# The place of the left matrix among the operator's inputs.
_LEFT = {
    **dict.fromkeys(("aten::mm", "aten::bmm", "aten::_scaled_mm", "aten::_int_mm"), 0),
    **dict.fromkeys(("aten::addmm", "aten::baddbmm", "aten::_addmm_activation"), 1),
}


def gemms_on_cpu(operators: list[Event]) -> list[Gemm]:
    return _by_shape((operator, operator.dur) for operator in operators if operator.name in _LEFT)


def gemms_on_gpu(
    operators: list[Event], launches: list[Event], kernels: list[Event], categories: Categories
) -> list[Gemm]:
    """Gives the GEMMs by shape, timed by the kernels they launched, less those that only rearrange inputs.

    `External id` is missing from some AMD kernels, and names no operator in some NVIDIA traces, so a kernel
    is followed to its launch call, and that is placed by its time.
    """
    products = sorted((each for each in operators if each.name in _LEFT), key=lambda each: each.ts)
    by_thread: dict[int | str, tuple[list[float], list[int]]] = defaultdict(lambda: ([], []))
    for number, product in enumerate(products):
        starts, numbers = by_thread[product.tid]
        starts.append(product.ts)
        numbers.append(number)
    by_correlation = {}
    for launch in launches:
        starts, numbers = by_thread[launch.tid]
        place = bisect.bisect_right(starts, launch.ts)
        if place and launch.ts <= (product := products[numbers[place - 1]]).ts + product.dur:
            by_correlation[launch.arguments().correlation] = numbers[place - 1]
    by_correlation.pop(None, None)

    times: dict[int, float] = defaultdict(float)
    kinds = {name: categories.of(name) for name in {kernel.name for kernel in kernels if products}}
    wanted = {
        name
        for name, kind in kinds.items()
        if kind not in ("copy", "element-wise") or categories.is_doubtful(name)
    }
    unplaced = []
    for kernel in (kernel for kernel in kernels if kernel.name in wanted):
        if (owner := by_correlation.get((said := kernel.arguments()).correlation)) is not None:
            times[owner] += kernel.dur
        elif kinds[kernel.name] == "gemm":
            unplaced.append((said.external_id or said.early_external_id, kernel.dur))
    by_id = {each.arguments().external_id: number for number, each in enumerate(products) if unplaced}
    for external_id, microseconds in unplaced:
        if external_id is not None and external_id in by_id:
            times[by_id[external_id]] += microseconds
    return _by_shape((products[number], time) for number, time in times.items())


def _by_shape(calls: Iterable[tuple[Event, float]]) -> list[Gemm]:
    gemms: dict[tuple[int, int, int, int, str], Gemm] = {}
    for operator, microseconds in calls:
        said, left = operator.arguments(), _LEFT[operator.name]
        match (said.dims or said.early_dims or [])[left : left + 2]:
            case [[int(m), int(k)], [_, int(n)]]:
                batch = 1
            case [[int(batch), int(m), int(k)], [_, _, int(n)]]:
                pass
            case _:
                continue  # recorded without shapes
        kind = "".join((said.types or [])[left : left + 1])
        shape = batch, m, n, k, TYPE_NAMES.get(kind, kind.removeprefix("c10::"))
        gemm = gemms.get(shape) or gemms.setdefault(shape, Gemm(*shape, 0, 0))
        gemm.calls += 1
        gemm.total_ns += round(1000 * microseconds)
    return sorted(gemms.values(), key=lambda gemm: -gemm.total_ns)

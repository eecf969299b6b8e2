"""Matrix products by shape, from a PyTorch trace that recorded shapes."""

import numpy as np

from stepbench.readers.categories import Categories
from stepbench.readers.profiles.kineto_events import NOWHERE, Events, Floats, Trace, distinct, last_places
from stepbench.readers.profiles.kineto_launchers import owners_of
from stepbench.records import Gemm
from stepbench.switches.trace import TYPE_NAMES

# The place of the left matrix among the operator's inputs.
_LEFT = {
    **dict.fromkeys(("aten::mm", "aten::bmm", "aten::_scaled_mm", "aten::_int_mm"), 0),
    **dict.fromkeys(("aten::addmm", "aten::baddbmm", "aten::_addmm_activation"), 1),
}


def gemms_on_cpu(trace: Trace) -> list[Gemm]:
    products = _products(trace)
    return _by_shape(trace, products, products.duration_us)


def gemms_on_gpu(trace: Trace, categories: Categories) -> list[Gemm]:
    """Gives the GEMMs by shape, timed by the kernels they launched, less those that only rearrange inputs."""

    def may_multiply(name: str) -> bool:
        return categories.of(name) not in ("copy", "element-wise") or categories.is_doubtful(name)

    products = _products(trace).by_start()
    if not any(trace.inputs(number).dims for number in distinct(products.inputs)):
        return []
    kernels = trace.kernels[trace.kernels.has_name(may_multiply)]
    owners = owners_of(kernels, trace.launches, products)
    is_placed = owners != NOWHERE
    # A GEMM's kernel whose launch call is missing may still name its operator.
    unplaced = kernels[~is_placed & kernels.has_name(lambda name: categories.of(name) == "gemm")]
    owners = np.append(owners[is_placed], last_places(products.external_id, unplaced.external_id))
    durations = np.append(kernels.duration_us[is_placed], unplaced.duration_us)
    owners, durations = owners[owners != NOWHERE], durations[owners != NOWHERE]
    timed = np.array(distinct(owners), int)
    return _by_shape(trace, products[timed], np.bincount(owners, durations)[timed].astype(float))


def _products(trace: Trace) -> Events:
    return trace.operators[trace.operators.has_name(lambda name: name in _LEFT)]


def _by_shape(trace: Trace, products: Events, times_us: Floats) -> list[Gemm]:
    gemms: dict[tuple[int, int, int, int, str], Gemm] = {}
    for name, number, microseconds in zip(products.names(), products.inputs.data, times_us.data, strict=True):
        inputs, left = trace.inputs(number), _LEFT[name]
        match inputs.dims[left : left + 2]:
            case [[int(m), int(k)], [_, int(n)]]:
                batch = 1
            case [[int(batch), int(m), int(k)], [_, _, int(n)]]:
                pass
            case _:
                continue  # recorded without shapes
        kind = "".join(inputs.types[left : left + 1])
        shape = batch, m, n, k, TYPE_NAMES.get(kind, kind.removeprefix("c10::"))
        gemm = gemms.get(shape) or gemms.setdefault(shape, Gemm(*shape, 0, 0))
        gemm.calls += 1
        gemm.total_ns += round(1000 * microseconds)
    return sorted(gemms.values(), key=lambda gemm: -gemm.total_ns)

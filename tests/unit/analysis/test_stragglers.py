import pytest

from stepbench.analysis.stragglers import straggler
from stepbench.readers.categories import Categories
from stepbench.records import Kernel, Profile


def profile(rank, sending_ms, on_cpu):
    times = {"aten::mm": 100 - sending_ms, "gloo:all_reduce": sending_ms}
    kernels = [Kernel(name, 1, ms * 10**6) for name, ms in times.items()]
    return Profile("kineto", kernels, steps=1, rank=rank, on_cpu=on_cpu)


@pytest.mark.parametrize(
    ("wait_ms", "on_cpu", "is_named"),
    [(1, False, False), (5, False, True), (5, True, False), (20, True, True)],
)
def test_a_wait_within_the_devices_noise_names_no_rank(wait_ms, on_cpu, is_named):
    found = straggler([profile(0, 30, on_cpu), profile(1, 30 - wait_ms, on_cpu)], Categories())
    assert (found and (found.rank, round(found.wait_ms))) == ((1, wait_ms) if is_named else None)

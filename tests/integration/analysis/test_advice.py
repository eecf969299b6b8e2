"""Each diagnosis, on a case in which it was planted."""

import json
import shutil
from pathlib import Path

import pytest

from stepbench.analysis.advice import roofline
from stepbench.analysis.advice.bounds import bounds
from stepbench.analysis.advice.cures import Advice, of_a_file, of_a_point
from stepbench.analysis.breakdown import of_profiles
from stepbench.readers.categories import Categories
from stepbench.readers.profiles import read_profile
from stepbench.records import Gemm, Kernel, Peaks, Profile
from stepbench.report.advising import sentences
from stepbench.report.wording import conclusions
from sweeps import SUPPORT, measure, plan_config, plan_experiment, stepbench, sweep

GEMM, ADD, NCCL = "sm90_xmma_gemm_bf16", "vectorized_elementwise_kernel", "ncclDevKernel_AllReduce"


class Trace:
    """A host that launches onto one stream, which runs behind it. Times are in microseconds."""

    def __init__(self, step, steps=4, sees_the_host=True):
        self.events, self.host, self.device = [], 1000, 1000
        for number in range(steps):
            began = self.host
            step(self)
            self._add("user_annotation", f"ProfilerStep#{number}", began, self.host - began)
        self.wait()
        events = [each for each in self.events if sees_the_host or each["cat"] == "kernel"]
        named = {"deviceProperties": [{"name": "NVIDIA H100 80GB HBM3"}], "traceEvents": events}
        Path("trace.json").write_text(json.dumps(named))
        self.found = of_profiles("torch", [read_profile(Path("trace.json"))], Categories())

    def _add(self, category, name, start, length, **arguments):
        place = {"pid": 0, "tid": 7} if category in ("kernel", "gpu_memcpy") else {"pid": 9, "tid": 9}
        self.events.append(
            {"ph": "X", "cat": category, "name": name, "ts": start, "dur": length, **place, "args": arguments}
        )

    def launch(self, name, length, host=10, times=1, shape=None, category="kernel"):
        for _ in range(times):
            number, self.device = len(self.events), max(self.device, self.host + host)
            if shape:
                given = {"Input Dims": [shape[::2], shape[:0:-1]], "Input type": ["c10::BFloat16"] * 2}
                self._add("cpu_op", "aten::mm", self.host, host, **given)
            else:
                self._add("cpu_op", "mine::work", self.host, host)
            self._add("cuda_runtime", "cudaLaunchKernel", self.host + 1, 2, correlation=number)
            self._add(category, name, self.device, length, correlation=number)
            self.host, self.device = self.host + host, self.device + length

    def wait(self, operator="aten::item"):
        length = max(1, self.device - self.host)
        self._add("cpu_op", operator, self.host, length)
        self._add("cuda_runtime", "cudaStreamSynchronize", self.host, length)
        self.host += length

    def fetch(self, length):
        self._add(
            "user_annotation",
            "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__",
            self.host,
            length,
        )
        self.host += length

    def think(self, length):
        self.host += length


def shares(found, *measured):
    return {bound.kind: bound.share for bound in bounds(found, *measured)}


def starved(trace):
    trace.fetch(6000)
    trace.launch(GEMM, 400, times=10)
    trace.wait()


def reading_back(trace):
    for _ in range(10):
        trace.think(390)
        trace.launch(GEMM, 600)
        trace.wait()


PLANTED = {
    "loader": (starved, 0.6, "more workers"),
    "launches": (lambda trace: trace.launch(ADD, 5, host=25, times=200), 0.8, "reduce-overhead"),
    "synchronisation": (reading_back, 0.4, "the longest in aten::item"),
    "communication": (lambda t: (t.launch(GEMM, 300, times=10), t.launch(NCCL, 7000)), 0.7, "accumulation"),
    "copies": (
        lambda t: (t.launch(GEMM, 300, times=10), t.launch("Memcpy HtoD", 7000, category="gpu_memcpy")),
        0.7,
        "pinned",
    ),
    "matrix products": (
        lambda t: (t.launch(GEMM, 900, times=10), t.launch(ADD, 100, times=10)),
        0.9,
        "larger batch",
    ),
    "memory traffic": (
        lambda t: (t.launch(GEMM, 250, times=10), t.launch(ADD, 750, times=10)),
        0.75,
        "`compile: true`",
    ),
}


@pytest.mark.parametrize("kind", PLANTED)
def test_a_planted_bound_is_found_with_its_share_and_no_other_is_made_up(kind):
    step, share, cure = PLANTED[kind]
    advice = of_a_file(Trace(step).found)
    found = {bound.kind: bound for bound in advice.bounds}
    assert found[kind].share == pytest.approx(share, abs=0.02) and cure in advice.cure(found[kind])
    assert found[kind].most_gain == pytest.approx(1 / (1 - share), rel=0.05)
    assert found.keys() <= {kind, "matrix products", "memory traffic"}


def test_a_bound_that_fills_the_step_is_given_no_made_up_ceiling():
    advice = of_a_file(Trace(lambda t: t.launch(GEMM, 50_000, times=20)).found)
    assert advice.bounds[0].most_gain is None
    assert sentences(advice)[0].startswith("100% of the step goes to matrix products. ")


def test_kernels_that_run_in_the_shadow_of_the_hosts_launches_are_not_blamed():
    def ahead(trace):
        trace.launch(GEMM, 75, host=100, times=50)

    assert shares(Trace(ahead).found, 5.0) == {"launches": pytest.approx(0.25, abs=0.02)}
    assert shares(Trace(lambda trace: (ahead(trace), trace.wait())).found, 5.1).keys() == {"launches"}
    waiting = Trace(lambda trace: (ahead(trace), trace.launch(GEMM, 1000), trace.wait(), ahead(trace)))
    assert next(iter(shares(waiting.found, 11.0))) == "matrix products"


def test_a_slow_loader_or_a_wait_that_the_device_does_not_feel_is_not_blamed():
    def hidden(trace):
        trace.fetch(3000)
        trace.launch(GEMM, 1000, times=10)

    assert shares(Trace(hidden, steps=10).found, 10, 0.3).keys() == {"matrix products"}
    waits_once = Trace(lambda t: (t.launch(GEMM, 1000, times=10), t.wait()))
    assert shares(waits_once.found).keys() == {"matrix products"}


def test_a_wait_for_a_device_that_has_long_finished_does_not_hide_the_launches():
    found = Trace(lambda t: (t.launch(ADD, 5, host=25, times=200), t.wait())).found
    assert shares(found)["launches"] == pytest.approx(0.8, abs=0.02) and "synchronisation" not in shares(
        found
    )


def test_idle_time_that_only_the_profiler_caused_is_no_bound():
    found = Trace(lambda trace: trace.launch(GEMM, 10, host=25, times=200)).found
    assert "launches" in shares(found) and shares(found, 2.1) == {"matrix products": pytest.approx(2 / 2.1)}


def test_a_rank_that_waits_for_a_slower_one_does_not_make_the_network_slow():
    def rank(compute_us):
        return Trace(
            lambda t: (t.launch(GEMM, compute_us // 10, times=10), t.launch(NCCL, 10500 - compute_us))
        )

    profiles = [rank(compute_us).found.profiles[0] for compute_us in (4000, 10000)]
    assert "communication" not in shares(of_profiles("torch", profiles, Categories()))


@pytest.mark.parametrize(
    "thin",
    [
        {"step": lambda t: t.launch(GEMM, 1000, times=2)},
        {"step": lambda t: (t.launch(GEMM, 100, times=10), t.think(9000))},
        {"step": lambda t: (t.launch("mystery", 500, times=10), t.launch(ADD, 500, times=10))},
        {"step": PLANTED["launches"][0], "sees_the_host": False},
    ],
    ids=["few kernels", "an unknown wait", "unknown kernels", "no host"],
)
def test_no_cause_is_named_where_the_evidence_is_thin(thin):
    said = sentences(of_a_file(Trace(**thin).found))
    assert [each for each in said if not each.startswith("The device is idle for")] == []


@pytest.mark.parametrize("format", ["nsys csv", "ncu csv"])
def test_a_table_of_totals_gets_no_diagnosis(format):
    assert not bounds(
        of_profiles(format, [Profile(format, [Kernel(GEMM, 100, 10**9)], steps=1)], Categories())
    )


def test_a_larger_part_without_a_cause_is_owned_up_to():
    found = Trace(lambda t: (t.launch(GEMM, 100, times=10), t.launch(NCCL, 3000), t.think(11890))).found
    assert "But the profile does not show where 60% of the step goes." in sentences(of_a_file(found))


def test_products_are_set_against_the_lower_roof_and_odd_sizes_are_named():
    def step(trace):
        trace.launch(GEMM, 2000, times=3, shape=[8192, 50257, 768])
        trace.launch(GEMM, 20, times=3, shape=[8, 4096, 4096])
        trace.launch(GEMM, 1, shape=[4096, 1001, 64])

    advice = of_a_file(Trace(step).found)
    head, thin, _ = advice.products
    assert (
        head.roof_share == pytest.approx(2 * 8192 * 50257 * 768 / 2e-3 / 989e12) and not head.is_under_memory
    )
    moved = 2 * (4096 * 4096 + 2 * 8 * 4096)
    assert thin.roof_share == pytest.approx(moved / 20e-6 / 3350e9) and thin.is_under_memory
    assert sentences(advice)[-1].endswith("alignment: bf16 8192 x 50257 x 768 (pad 50257 to 50264).")
    assert "pad 50257 to 50264" in stepbench("kernels", "trace.json").stdout


@pytest.mark.parametrize(("bf16_tflops", "cure"), [(8, "`precision: bf16`"), (0.1, "a faster device")])
def test_another_type_is_advised_only_where_the_card_shows_it_to_be_faster(bf16_tflops, cure):
    product = Gemm(1, 1001, 1000, 1000, "fp32", 1, 1_100_000)
    limits = roofline.roofs(Peaks({"fp32": 2, "bf16": bf16_tflops}, 100), "")
    products = roofline.products(Profile("kineto", [], on_cpu=True, gemms=[product]), limits)
    [bound] = bounds(Trace(lambda trace: trace.launch(GEMM, 100, times=10)).found)
    assert Advice(products=products, roofs=limits).cure(bound).startswith(cure) and not products[0].misaligned


def test_an_imported_trace_gets_its_advice_among_the_conclusions():
    Trace(starved)
    plan = plan_config({"imports": {"theirs": {"profile": "trace.json"}}})
    sweep(plan)
    assert (
        "What bounds 'theirs': 60% of the step goes to waiting for the loader"
        in conclusions(measure(plan))[-1]
    )


def test_real_traces_are_diagnosed_as_their_timelines_show(corpus):
    def first(name):
        return bounds(of_profiles("torch", [read_profile(corpus / f"kineto/{name}.json.gz")], Categories()))[
            :1
        ]

    assert [first("a100-resnet-ddp-nccl")[0].kind, first("mi300x-resnet-rccl")[0].kind] == [
        "launches",
        "communication",
    ]
    assert not first("mi250-minitoy-train")


@pytest.mark.slow
def test_planted_bounds_of_real_steps_on_a_cpu():
    shutil.copy(SUPPORT / "bounded.py", ".")
    kinds = ["loader", "launches", "matrix products", "memory traffic", "communication"]
    variants = {kind: {"by": kind, "devices": 1 + (kind == "communication")} for kind in [*kinds, "a sleep"]}
    settings = {"warmup_steps": 2, "steps": 3, "optimizer": "sgd"}
    rows = sweep(
        plan_experiment(
            "bounded.py:Bounded",
            settings=settings,
            variants=variants,
            profile=["torch"],
            repeats=1,
            parity=False,
        )
    )
    found = {label: [bound.kind for bound in of_a_point(row).bounds] for label, row in rows.items()}
    assert found.pop("a sleep") == [] and "communication" in found.pop("communication")
    assert {label: each[0] for label, each in found.items()} == {kind: kind for kind in kinds[:-1]}

from pathlib import Path

import pytest

from stepbench.analysis.stored_results import StoredResults
from stepbench.analysis.why import why
from stepbench.errors import InputError
from stepbench.store import Store
from stored import rows, store_runs
from sweeps import plan_config, problems_of, snakemake, supervise, table, write_config
from traces import write_dllogger, write_trace

SLOW = [("sgemm", 0, 60_000, 7), ("ncclKernel_AllReduce", 60_000, 30_000, 8)]
FAST = [("hgemm", 0, 20_000, 7), ("ncclKernel_AllReduce", 5_000, 30_000, 8), ("my_op", 45_000, 1_000, 7)]
OURS = {"e": {"workload": "bert", "variants": {"a": {}, "b": {"batch": 2}}}}


def imported(imports, **config):
    plan = plan_config({"imports": imports, "machine_card": False, **config})
    for job in plan.jobs.values():
        if job.kind == "import":
            supervise(plan, job)
    return plan


@pytest.mark.slow
def test_imports_alone_give_a_report_whose_diff_adds_up():
    Path("mine.yaml").write_text("fused: [^my_]")
    imports = {
        "old": {
            "log": write_dllogger("old.log", 0.1, 640),
            "profile": write_trace("old.json", SLOW, 110_000),
        },
        "new": {"log": write_dllogger("new.log", 0.05, 1280), "profile": "new-*.json", "against": "old"},
    }
    for rank in (9, 10):
        write_trace(f"new-{rank}.json", FAST, 52_000)
    write_config({"imports": imports, "categories": "mine.yaml"})
    done = snakemake()
    assert done.returncode == 0, done.stdout
    assert [
        (row["point"], row["samples_per_s"], row["speedup"], row["verdict"]) for row in table("summary")
    ] == [
        ("old", "640.0", "1.0", "baseline"),
        ("new", "1280.0", "2.0", "inconclusive"),
    ]
    changes = {row["name"]: float(row["change_ms"]) for row in table("why") if row["kind"] != "kernel"}
    assert changes == pytest.approx(
        {
            "measured step": -50,
            "gemm": -40,
            "fused": 1,
            "communication": 0,
            "kernels that overlap": -15,
            "idle device": 10,
            "unexplained": (52 - 46) - (110 - 90),
            "less the profiler's slow-down": -2 + 10,
        },
        abs=1e-3,
    )
    assert Store().latest_plan().points[rows(Store().latest_plan())["new"].point.id].source.profiles == [
        "new-9.json",
        "new-10.json",
    ]

    assert "Nothing to be done" in snakemake().stdout
    write_dllogger("new.log", 0.05, 1920)
    snakemake()
    assert table("summary")[1]["speedup"] == "3.0"


@pytest.mark.parametrize("name", ["b", "e/b"])
def test_an_import_is_compared_with_one_of_our_points(name):
    plan = imported({"theirs": {"log": write_dllogger("a.log", 1, 50), "against": name}}, experiments=OURS)
    store_runs(plan, "b", 100, 100)
    assert (rows(plan)["theirs"].baseline.label, rows(plan)["theirs"].speedup.ratio) == ("b", 0.5)


def test_a_rate_is_global_only_when_that_is_known():
    log = write_dllogger("a.log", 0.5)
    found = rows(imported({"bare": {"log": log}, "told": {"log": log, "global_batch": 64}}))
    assert (found["bare"].samples_per_s, found["bare"].step_ms) == (None, 500)
    assert "give `global_batch`" in " ".join(found["bare"].notes)
    assert found["told"].samples_per_s == 128


def test_one_ranks_rate_is_not_shown_as_the_total(corpus):
    log = str(corpus / "logs/paddlespeech-issue2946_excerpt.log")
    found = rows(imported({"bare": {"log": log}, "told": {"log": log, "ranks": 4}}))
    assert found["bare"].samples_per_s is None
    assert found["told"].samples_per_s == pytest.approx(4 * found["told"].log.samples_per_s)


def test_a_profile_without_steps_needs_their_count_for_a_diff():
    marked, bare = write_trace("a.json", SLOW, 100_000, steps=2), write_trace("b.json", SLOW)
    imports = {"a": {"profile": marked}, "b": {"profile": bare}, "c": {"profile": bare, "steps": 3}}
    found = rows(imported(imports))
    assert "'b' does not tell how many steps" in why(found["b"], found["a"])
    assert why(found["c"], found["a"]).total.change_ms == pytest.approx(30 - 95)


@pytest.mark.parametrize(
    ("given", "reason"),
    [({"profile": "a.log"}, "no known format"), ({"profile": "a.json", "steps": 5}, "holds 2 steps, not 5")],
)
def test_a_file_that_cannot_be_used_fails_the_sweep(given, reason):
    write_dllogger("a.log", 1), write_trace("a.json", SLOW, 100_000, steps=2)
    (problem,) = problems_of(StoredResults.read(imported({"x": given}), Store()))
    assert reason in problem


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({}, "needs a `log`, a `profile` or both"),
        ({"log": "b.log"}, "imports.x: log: there is no file"),
        ({"profile": "*.json"}, "imports.x: profile: there is no file"),
        ({"log": "a.log", "against": "x"}, "no other import or point"),
        ({"log": "a.log", "against": "e/c"}, "did you mean"),
        ({"log": "a.log", "agains": "a"}, "did you mean 'against'"),
    ],
)
def test_a_bad_import_is_refused_at_planning(given, message):
    write_dllogger("a.log", 1)
    with pytest.raises(InputError, match=message):
        plan_config({"imports": {"x": given}, "experiments": OURS})

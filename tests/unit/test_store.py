import pytest

from stepbench.analysis.stored_results import StoredResults
from stepbench.errors import InputError
from stepbench.store import Store
from stored import store_runs
from sweeps import plan_experiment


def due(plan, **options):
    return [job.repeat for job in StoredResults.read(plan, Store()).due(**options) if job.kind == "run"]


def test_a_truncated_result_is_measured_again_and_kept():
    plan = plan_experiment()
    store_runs(plan, "baseline", 1, 2, 3)
    job = list(plan.jobs.values())[1]
    path = Store().latest(job).folder / "result.json"
    path.write_bytes(path.read_bytes()[:200])
    assert due(plan) == [2]
    assert Store().new_attempt(job).name == "attempt-2"


def test_a_result_from_a_later_release_is_refused_and_not_taken_for_damage():
    plan = plan_experiment()
    store_runs(plan, "baseline", 1, format_version=99)
    with pytest.raises(InputError, match="from a later stepbench"):
        due(plan)


def test_failures_are_tried_again_on_request_and_a_timeout_when_its_limit_rises():
    plan = plan_experiment(settings={"timeout": 10})
    store_runs(plan, "baseline", 1, "oom", "timeout")
    assert (due(plan), due(plan, retry_failed=True)) == ([], [2, 3])
    assert (
        due(plan_experiment(settings={"timeout": 5})),
        due(plan_experiment(settings={"timeout": 20})),
    ) == ([], [3])


def test_a_plan_is_saved_only_when_it_changes_and_without_secrets():
    for batch in (1, 1, 2):
        Store().save_plan(plan_experiment(settings={"batch": batch, "env": {"HF_TOKEN": "abcdef"}}))
    assert len(Store().plans()) == 2
    assert "abcdef" not in Store().plans()[0].read_text()

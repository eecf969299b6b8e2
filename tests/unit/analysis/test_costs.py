import pytest

from stepbench.analysis import costs
from stepbench.analysis.judgement import judge
from stepbench.analysis.stored_results import StoredResults
from stepbench.records import Machine
from stepbench.report.build import write_report
from stepbench.report.wording import conclusions
from stepbench.store import Store
from stored import rows, store_runs
from sweeps import plan_config, shell, table


def plan_priced(experiment, machine=None, **top):
    config = {"repeats": 3, "machine_card": False, "experiments": {"e": {"parity": False} | experiment}} | top
    return plan_config(config, *[machine] * bool(machine))


def said(plan):
    return conclusions(judge(StoredResults.read(plan, Store()))[0])[-1]


@pytest.mark.parametrize(
    ("rates", "opening"), [((599, 600, 601), "Cheapest"), ((400, 600, 800), "Not surely the cheapest")]
)
def test_a_slower_machine_can_be_the_cheapest(rates, opening):
    machines = {"new": {"gpu_type": "h100", "price_per_hour": 3.6}, "old": {"gpu_type": "a100"}}
    experiment = {"workload": "bert", "settings": {"devices": 2}, "matrix": {"machine": ["new", "old"]}}
    plan = plan_priced(experiment, machines=machines, price_per_hour=1.8)
    store_runs(plan, "machine=new", 1000, 1000, 1000)
    store_runs(plan, "machine=old", *rates)
    assert said(plan).startswith(f"{opening}: 'machine=old' costs")
    assert "against 2.000 for the faster 'machine=new'" in said(plan)
    write_report(plan, Store())
    # Two devices at 3.6 an hour, for the 1,000 s of a million samples.
    assert float(table("summary")[0]["cost_per_million_samples"]) == pytest.approx(2)
    assert "Cost per million samples" in Store().report.read_text()


def test_costs_are_compared_over_numbers_of_devices_and_not_over_models():
    plan = plan_priced(
        {"workload": "bert", "matrix": {"model": ["base", "large"], "devices": [1, 2]}}, price_per_hour=1
    )
    for member, rate in zip(plan.experiments[0].members, (100, 150, 10, 25), strict=True):
        store_runs(plan, member, rate, rate, rate)
    found = costs.cheapest(list(rows(plan).values()))
    assert [(each.row.label, each.advantage.ratio) for each in found] == [
        ("model=base devices=1", pytest.approx(200 / 150)),
        ("model=large devices=2", pytest.approx(25 / 20)),
    ]


def test_a_command_among_several_gpus_has_a_cost_only_with_its_devices():
    experiment = {
        "workload": "command",
        "settings": shell("true"),
        "variants": {"a": {}, "b": {"devices": 4}},
    }
    plan = plan_priced(experiment, Machine("CPU", 1, ["H100"] * 8), price_per_hour=0.9)
    for label in "ab":
        store_runs(plan, label, 1000, 1000, 1000)
    found = rows(plan)
    assert [costs.per_million_samples(found[label]) for label in "ab"] == [None, pytest.approx(1)]
    assert costs.UNKNOWN_DEVICES in found["a"].notes


def test_a_price_makes_no_new_run():
    plans = [plan_priced({"workload": "bert"}, price_per_hour=price) for price in (1, 2)]
    assert plans[0].jobs == plans[1].jobs

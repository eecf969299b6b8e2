import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

from stepbench.analysis.tables.columns import layouts
from stepbench.report.build import write_report
from stepbench.store import Store
from stored import store_runs
from sweeps import SUPPORT, plan_config, plan_experiment, table

HOSTILE = ["<script>alert(1)</script>", "$x^$ {{ 7 * 7 }}", "=1+1", "_测定"]


def test_users_text_stays_text_in_the_page_the_plots_and_the_tables():
    plan = plan_experiment(variants={name: {"batch": batch} for batch, name in enumerate(HOSTILE, 1)})
    for name in HOSTILE[1:]:
        store_runs(plan, name, 10, 11, 12)
    store_runs(
        plan, HOSTILE[0], "crashed", reason="@SUM(A1) <img src=x>", log_lines=["ValueError: </pre><b>log</b>"]
    )
    write_report(plan, Store())

    page = Store().report.read_text()
    assert not [text for text in ("<script>alert", "<img src=x", "<b>log") if text in page]
    assert "{{ 7 * 7 }}" in page
    assert not re.search(r"""(src|href)=["'](?!data:|#)""", page)
    assert [row["point"] for row in table("summary")] == [*HOSTILE[:2], "'=1+1", HOSTILE[3]]
    assert table("runs")[0]["reason"].startswith("'@")
    for plot in ("throughput", "loss"):
        texts = set(ElementTree.parse(f"results/plots/01-test-{plot}.svg").getroot().itertext())
        assert texts >= set(HOSTILE[1:])


def test_the_tables_have_their_promised_columns_even_when_empty():
    write_report(plan_experiment(matrix={"batch": [2, 4]}), Store())
    promised = {
        "runs": "experiment point repeat run_id status reason started finished samples_per_s step_ms "
        "first_loss final_loss path",
        "summary": "experiment point workload status samples_per_s step_ms baseline speedup speedup_low "
        "speedup_high verdict parity params flops_per_sample mfu peak_memory_mb set.batch",
        "steps": "experiment point repeat rank step timed step_ms loss lr",
        "kernels": "experiment point profiler rank name category calls total_ns",
    }
    for name, columns in promised.items():
        header = Path(f"results/tables/{name}.csv").read_text().splitlines()[0]
        assert set(header.split(",")) >= set(columns.split())
    assert "This sweep is unfinished" in Store().report.read_text()


def test_every_column_of_real_results_is_defined():
    shutil.copytree(SUPPORT / "format_1", "results")
    write_report(Store().latest_plan(), Store())
    for path in Path("results/tables").iterdir():
        header = path.read_text().splitlines()[0].split(",")
        assert all(layouts()[path.stem].column(name).meaning for name in header)
    with pytest.raises(KeyError, match="does not define new_column"):
        layouts()["summary"].column("new_column")


@pytest.mark.slow
def test_many_experiments_are_drawn_side_by_side():
    experiments = {f"e{n}": {"workload": "bert", "settings": {"seed": n}} for n in range(12)}
    plan = plan_config({"repeats": 1, "machine_card": False, "experiments": experiments})
    for experiment in plan.experiments:
        store_runs(plan, experiment.members[0], 100)
    write_report(plan, Store())
    drawn = {path.name.split("-")[1] for path in Path("results/plots").glob("*.svg")}
    assert drawn == set(experiments)

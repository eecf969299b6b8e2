from pathlib import Path

import pytest

from stepbench.store import Store
from sweeps import TINY_BERT, snakemake, table, write_config


@pytest.mark.slow
def test_real_text_becomes_a_report_with_kernels():
    experiment = {"workload": "bert", "settings": TINY_BERT | {"profile_steps": [1, 3]}, "profile": "torch"}
    write_config({"repeats": 1, "experiments": {"bert": experiment}})
    done = snakemake()
    assert done.returncode == 0, done.stdout

    (summary,) = table("summary")
    assert float(summary["samples_per_s"]) * float(summary["step_ms"]) == pytest.approx(2 * 1000)
    assert [row["timed"] for row in table("steps")] == ["False", "True", "True"]
    # Four linear layers in each of three blocks, and four in the heads, in two steps.
    assert {row["name"]: (row["calls"], row["category"]) for row in table("kernels")}["aten::addmm"] == (
        "32",
        "gemm",
    )
    assert list(Path("results/profiles").rglob("rank-0.trace.json.gz"))
    assert 0 < float(summary["mfu_measured"]) < 1
    assert {row["dtype"] for row in table("gemms")} == {"fp32"}
    assert "aten::addmm" in Store().report.read_text()

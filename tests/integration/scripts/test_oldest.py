"""A script on the oldest Python and torch that the manual promises. `make test-oldest` installs them."""

import pytest

from sweeps import ROOT, plan_script, sweep

PYTHON = ROOT / ".venv/oldest/bin/python"


@pytest.mark.oldest
def test_a_script_on_python_3_9_with_torch_2_3_is_timed_switched_and_checked():
    variants = {"base": {}, "half": {"how": "half"}, "bf16": {"precision": "bf16"}}
    given = {"variants": variants, "roles": {"how": "switch"}, "parity": True, "profile": ["torch"]}
    rows = sweep(plan_script(f"{PYTHON} plain.py {{how}}", {"how": "plain"}, **given))
    libraries = rows["base"].report.libraries
    assert (libraries["python"][:4], libraries["torch"][:4]) == ("3.9.", "2.3.")
    assert [(row.status, row.samples_per_step) for row in rows.values()] == [("ok", 8), ("ok", 4), ("ok", 8)]
    assert (rows["half"].parity.state, rows["bf16"].parity.state) == ("fail", "pass")
    assert rows["bf16"].changes_seen["precision"].state == "acted"
    assert rows["base"].mean("flops_per_sample") > 0
    (profile,) = [each.result for job, each in rows["base"].passes if job.kind == "profile"]
    assert "was built without its profiler" in profile.reason  # That is true of conda-forge's build.

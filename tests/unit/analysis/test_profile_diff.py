import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from stepbench.cli import app
from stepbench.errors import InputError
from traces import launching

BIG, SMALL = [[64, 8], [8, 8]], [[4, 8], [8, 8]]
NVIDIA = [
    ("aten::mm", BIG, "ampere_sgemm", 100),
    ("aten::mm", SMALL, "ampere_sgemm", 10),
    ("aten::_flash_attention_forward", BIG, "flash_fwd_kernel", 50),
    ("aten::add", BIG, "elementwise_kernel", 20),
]
AMD = [
    ("aten::mm", BIG, "Cijk_large", 60),
    ("aten::mm", SMALL, "Cijk_small", 30),
    ("aten::_efficient_attention_forward", BIG, "attn_fwd", 55),
    ("aten::add", BIG, "elementwise_kernel", 19),
    ("aten::sum", BIG, "reduce_kernel", 3),
]


def trace(name, calls, rank=None, **more):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(
        json.dumps(
            {"distributedInfo": {"rank": rank, "world_size": 4}, "traceEvents": launching(calls, **more)}
        )
    )
    return name


def said(*arguments):
    return CliRunner().invoke(app, ["diff", *arguments], catch_exceptions=False).stdout


def diff(*arguments):
    return json.loads(said(*arguments, "--json"))


def microseconds(changes, key="name"):
    return [(each[key], each["old_ns"] / 1000, each["new_ns"] / 1000) for each in changes]


def test_other_names_are_matched_by_operator_and_shape_and_else_by_category():
    found = diff(trace("old", NVIDIA, steps=2), trace("new", AMD, steps=5))
    assert microseconds(found["kernels"]) == [
        ("aten::mm [64, 8] [8, 8]", 100, 60),
        ("aten::mm [4, 8] [8, 8]", 10, 30),
        ("attention, under other names", 50, 55),
        ("reduce_kernel", 0, 3),
        ("elementwise_kernel", 20, 19),
    ]
    assert (found["kernels"][0]["category"], found["kernels"][0]["new_names"]) == ("gemm", ["Cijk_large"])
    assert microseconds(found["categories"])[0] == ("gemm", 110, 90)
    assert (found["per_step"], found["warnings"], Path("diff.html").exists()) == (True, [], False)


def test_without_shapes_only_categories_are_left():
    old, new = ([(operator, None, *rest) for operator, _, *rest in calls] for calls in (NVIDIA, AMD))
    found = diff(trace("old", old, steps=1), trace("new", new, steps=1))
    assert microseconds(found["kernels"], "matched_by")[0] == ("category", 110, 90)


def test_idle_time_and_exposed_communication_are_given_per_step():
    sending = [*NVIDIA, ("nccl:all_reduce", None, "ncclDevKernel_AllReduce", 40)]
    found = diff(trace("old", NVIDIA, steps=2), trace("new", sending, steps=2, idle_us=25))
    parts = {name: times for name, *times in microseconds(found["timeline"])}
    assert (parts["exposed communication"], parts["compute"]) == ([0, 40], [180, 180])
    assert parts["idle"] == [0, 25]


def test_where_one_side_has_no_steps_totals_are_compared_until_they_are_given():
    Path("new").write_text("Time (%),Total Time (ns),Instances,Name\n100,330000,6,ampere_sgemm\n")
    found = diff(trace("old", NVIDIA, steps=2), "new")
    assert (
        not found["per_step"]
        and "No steps were found in new, so this compares totals" in found["warnings"][0]
    )
    assert ("ampere_sgemm", 220, 330) in microseconds(found["kernels"])
    assert ("ampere_sgemm", 110, 110) in microseconds(diff("old", "new", "--new-steps", "3")["kernels"])
    with pytest.raises(InputError, match="old holds 2 steps, not 3"):
        diff("old", "new", "--old-steps", "3")


@pytest.mark.parametrize(
    ("more_us", "idle_us", "why"), [(90, 0, "computes 0.09000 ms longer"), (0, 90, "its loader")]
)
def test_the_rank_that_the_others_wait_for_is_named(more_us, idle_us, why):
    def calls(product_us, sending_us):
        return [("aten::mm", BIG, "sgemm", product_us), ("nccl:all_reduce", None, "ncclKernel", sending_us)]

    for rank in range(4):
        trace(f"old/rank{rank}.json", calls(100, 10 + rank / 4), steps=3)
        is_late = rank == 2
        late = calls(100 + more_us * is_late, 10 + 90 * (not is_late))
        trace(f"new/host-{9 - rank}.json", late, rank, steps=3, idle_us=idle_us * is_late)
    Path("new/train.log").write_text("done\n")
    found = diff("old", "new")
    assert (found["old"]["slowest_rank"], found["new"]["slowest_rank"], found["new"]["ranks"]) == (None, 2, 4)
    assert found["warnings"] == ["new: only its kineto files count, not train.log."]
    Path("old/rank3.json").unlink()
    assert "old has 3 of 4 ranks" in diff("old", "new")["warnings"][0]
    assert "The others wait for rank 2, 0.09000 ms a step." in (text := said("old", "new")) and why in text


def test_a_summary_of_two_gpus_equals_its_own_trace():
    rows = ["0,40,1,A,sgemm", "0,60,2,B,sgemm", "60,900,3,A,[CUDA memcpy HtoD]"]
    Path("old").write_text("\n".join(["Start (ns),Duration (ns),CorrId,Device,Name", *rows, ""]))
    Path("new").write_text("Time (%),Total Time (ns),Instances,Name\n100,100,2,sgemm\n")
    assert any("--new-devices" in warning for warning in diff("old", "new")["warnings"])
    found = diff("old", "new", "--new-devices", "2")
    assert microseconds(found["kernels"]) == [("sgemm", 0.05, 0.05)]
    assert "old: its copies are left out, since the other side lists none." in found["warnings"]


def test_the_terminal_and_the_page_keep_names_as_text():
    name = "<script>[bold]sgemm"
    text = said(
        trace("old", [("aten::mm", BIG, name, 100)], steps=1),
        trace("new", [("aten::mm", BIG, name, 150)], steps=2),
    )
    assert "went from 0.1000 to 0.1500 ms per step (+50.0%)" in text and name in text
    assert "&lt;script&gt;[bold]sgemm" in (page := Path("diff.html").read_text()) and name not in page


def test_what_holds_no_kernels_is_refused():
    Path("empty").mkdir()
    Path("cut").mkdir()
    Path("cut/rank0.json").write_text(Path(trace("old", NVIDIA)).read_text()[:-30])
    for other, words in (
        ("empty", "holds no profiler's file"),
        ("cut", "truncated"),
        ("absent", "cannot be read"),
    ):
        with pytest.raises(InputError, match=words):
            diff("old", other)

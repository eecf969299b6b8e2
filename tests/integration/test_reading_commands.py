import json
import subprocess
import sys
from pathlib import Path

from stepbench.readers.categories import Categories
from stepbench.records import Gemm, Kernel, Profile, Timeline, TrainingLog
from stepbench.report.file_summaries import print_log, print_profile


def run(*arguments):
    return subprocess.run([sys.executable, "-m", "stepbench", *arguments], capture_output=True, text=True)


def test_kernels_prints_json_for_each_file_that_it_can_read():
    rows = ["10,40,1,A,sgemm", "40,30,2,A,ncclKernel", "80,10,3,A,[CUDA memset]"]
    Path("trace").write_text("\n".join(["Start (ns),Duration (ns),CorrId,Device,Name", *rows, ""]))
    done = run("kernels", "absent", "trace", "--json")
    assert (done.returncode, done.stderr.startswith("stepbench: absent cannot be read")) == (2, True)
    found = json.loads(done.stdout)
    assert found["format"] == "nsys csv"
    assert found["kernels"][0] == {"name": "sgemm", "category": "gemm", "calls": 1, "total_ns": 40}
    assert found["copies"] == [{"name": "[CUDA memset]", "category": "copy", "calls": 1, "total_ns": 10}]
    expected = {"span_ns": 80, "idle_ns": 10, "compute_ns": 40, "comm_ns": 30, "exposed_comm_ns": 20}
    assert expected.items() <= found["timeline"].items()


def test_log_prints_json_with_null_for_what_is_not_told():
    Path("log").write_text("Done!\n512.50 samples/s (20.1s)\n")
    done = run("log", "log", "--json")
    expected = {"format": "dit", "scope": "global", "samples_per_s": 512.5, "steps_per_s": None, "steps": []}
    assert (done.returncode, {key: json.loads(done.stdout)[key] for key in expected}) == (0, expected)


def test_the_tables_give_shares_the_timeline_and_gemms(capsys):
    ms = 10**6
    profile = Profile(
        "kineto",
        [Kernel("sgemm[bold]", 2, 6 * ms), Kernel("ncclKernel", 1, 3 * ms)],
        [Kernel("Memset", 1, ms)],
        timeline=Timeline(10 * ms, ms, 6 * ms, 3 * ms, 2 * ms, ms),
        gemms=[Gemm(1, 1000, 2000, 3000, "fp32", 2, 6 * ms)],
    )
    print_profile(Path("t"), profile, Categories(), top=1)
    printed = " ".join(capsys.readouterr().out.split())
    for part in (
        *("2 kernels in 9.000 ms, copies in 1.000 ms", "6.000 60.0% 2 gemm sgemm[bold]", "and 2 more"),
        *("2.000 20.0% exposed communication", "33.3% of the comm", "1,000 2,000 3,000 2 6.000 4.000"),
    ):
        assert part in printed


def test_a_logs_rate_is_printed_with_its_scope(capsys):
    print_log(Path("t"), TrainingLog("onnxruntime", "per_rank", 20.5, facts={"StabilizedThroughput": 20.5}))
    printed = " ".join(capsys.readouterr().out.split())
    assert "samples/s 20.50 per rank" in printed
    assert "StabilizedThroughput 20.50" in printed


def test_two_logs_give_a_page_that_keeps_their_names_as_text_and_replaces_no_other_file():
    for name, step_s in (("old", 2), ("<b>$x$", 1)):
        Path(name).write_text(
            "".join(f"step {n} loss {9 - n / 10} elapsed {n * step_s}s\n" for n in range(80))
        )
    done = run("log", "old", "<b>$x$")
    assert done.stdout.startswith("The new run trains 2.00x as many steps a second"), done.stderr
    page = Path("logs.html").read_text()
    assert page.count("<img") == 2 and "&lt;b&gt;$x$" in page and "<b>$x$" not in page
    assert "stepbench did not write it" in run("log", "old", "old", "--output", "old").stderr

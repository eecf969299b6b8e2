"""The pages in a real browser."""

import csv
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from stepbench.analysis import regression
from stepbench.report.build import write_report
from stepbench.report.page import write_page
from stepbench.store import Store
from stored import fill
from sweeps import plan_config, supervise
from traces import write_dllogger, write_trace

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")

HOSTILE = "<script>window.ran = 1</script>"
CLIPPED = """() => [...document.querySelectorAll("body *")].filter((each) => {
    const box = each.getBoundingClientRect();
    const hides = each.scrollWidth > each.clientWidth + 1 && getComputedStyle(each).overflowX !== "visible";
    return box.width && (box.right > innerWidth + 1 || box.left < 0 || hides);
}).map((each) => each.outerHTML.slice(0, 200))"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("site"))
        variants = {
            "=1+1": {},
            HOSTILE: {"precision": "bf16"},
            "long" * 40: {"compile": True},
            "fails": {"batch": 1},
        }
        ladder = [{"precision": "bf16"}, {"attention": "flash"}, {"compile": "max-autotune-no-cudagraphs"}]
        kernels = [(f"void {HOSTILE}{'Template<' * 40}", 0, 90, 7)]
        plan = plan_config(
            {
                "title": HOSTILE,
                "experiments": {
                    HOSTILE: {"workload": "bert", "variants": variants, "profile": "torch"},
                    "ladder": {
                        "workload": "dit",
                        "ladder": ladder,
                        "leave_one_out": True,
                        "matrix": {"devices": [1, 8]},
                        "profile": "torch",
                    },
                },
                "imports": {
                    "theirs": {
                        "log": write_dllogger("a.log", 1, 50),
                        "profile": write_trace("a.json", kernels, 100),
                        "against": "=1+1",
                    }
                },
            }
        )
        fill(plan, failing="fails", reason=HOSTILE * 20)
        supervise(plan, list(plan.jobs.values())[-1])
        Store().save_plan(plan)
        write_report(plan, Store())
        sweep = regression.Sweep.open(Path("results"))
        write_page(Path("results/compare.html"), "compare.html", found=regression.compare(sweep, sweep, 0.03))
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium")), folder / "results"


def visit(site, name, width=1280):
    browser, folder = site
    page, complaints = browser.new_page(viewport={"width": width, "height": 900}), []
    page.on(
        "request",
        lambda request: (
            request.url.startswith(("data:", "blob:", (folder / name).as_uri()))
            or complaints.append(request.url)
        ),
    )
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(str(error)))
    page.goto((folder / name).as_uri())
    page.evaluate("document.querySelectorAll('details').forEach((each) => each.open = true)")
    return page, complaints


@pytest.mark.parametrize("width", [1280, 400])
@pytest.mark.parametrize("name", ["report.html", "compare.html"])
def test_nothing_is_fetched_run_or_clipped(site, name, width):
    page, complaints = visit(site, name, width)
    assert page.evaluate(CLIPPED) == []
    assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")
    assert HOSTILE in page.inner_text("body")
    assert (complaints, page.evaluate("window.ran")) == ([], None)


def test_nothing_is_clipped_on_paper(site):
    page, _ = visit(site, "report.html", 718)  # A4, less its margins
    page.emulate_media(media="print")
    assert page.evaluate(CLIPPED) == []


def test_the_check_for_clipping_sees_a_table_that_is_too_wide(site):
    page, _ = visit(site, "report.html")
    page.evaluate("document.querySelector('table').style.minWidth = '2000px'")
    assert page.evaluate(CLIPPED)


def test_a_table_sorts_and_downloads_as_it_is_shown(site):
    page, complaints = visit(site, "report.html")
    page.locator("#experiment-1 th", has_text="Samples/s").first.click()
    with page.expect_download() as download:
        page.locator("#experiment-1 button").first.click()
    with Path(download.value.path()).open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["Point"] for row in rows] == ["long" * 40, HOSTILE, "'=1+1", "fails"]
    assert float(rows[0]["Samples/s"]) > float(rows[1]["Samples/s"])
    assert not complaints

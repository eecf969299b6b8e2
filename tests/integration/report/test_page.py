"""The pages in a real browser."""

import csv
import gzip
import io
import re
import shutil
import zlib
from pathlib import Path

import pytest
from axe_playwright_python.sync_playwright import Axe
from matplotlib.image import imread
from playwright.sync_api import expect, sync_playwright

from stepbench.analysis import regression
from stepbench.analysis.tables.columns import layouts
from stepbench.records import Machine
from stepbench.report.build import write_report
from stepbench.report.pages.page import write_page
from stepbench.report.pages.prose import prose
from stepbench.store import Store
from stored import fill, store_probe
from sweeps import MACHINE, plan_config, stepbench, supervise
from traces import write_dllogger, write_trace

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")

HOSTILE = "<script>window.ran = 1</script>"
PAGES = ["report.html", "compare.html", "diff.html"]
CLIPPED = """() => [...document.querySelectorAll("body *:not(.unseen)")].filter((each) => {
    const box = each.getBoundingClientRect();
    const hides = each.scrollWidth > each.clientWidth + 1 && getComputedStyle(each).overflowX !== "visible";
    const frame = each.ownerSVGElement, edge = frame?.getBoundingClientRect();
    const isCut = each.matches("text") && getComputedStyle(frame).overflowX !== "visible"
        && (box.left < edge.left || box.right > edge.right);
    return box.width && (box.right > innerWidth + 1 || box.left < 0 || hides || isCut);
}).map((each) => each.outerHTML.slice(0, 200))"""


def sweep(machine, slowdown=1):
    variants = {
        "=1+1": {},
        HOSTILE: {"precision": "bf16"},
        "long" * 40: {"compile": True},
        "fails": {"batch": 1},
    }
    ladder = [{"precision": "bf16"}, {"attention": "flash"}, {"compile": "max-autotune-no-cudagraphs"}]
    kernels = [(f"void {HOSTILE}{'Template<' * 40}", 0, 90, 7)]
    experiments = {
        HOSTILE: {"workload": "bert", "variants": variants, "profile": "torch"},
        "ladder": {"workload": "dit", "ladder": ladder, "matrix": {"devices": [1, 8]}, "profile": "torch"},
    }
    theirs = {
        "log": write_dllogger("a.log", 1, 50),
        "profile": write_trace("a.json", kernels, 100),
        "against": "=1+1",
    }
    plan = plan_config(
        {"title": HOSTILE, "repeats": 3, "experiments": experiments, "imports": {"theirs": theirs}}, machine
    )
    fill(plan, failing="fails", reason=HOSTILE * 20, kernels=40, slowdown=slowdown)
    wrong = plan.experiments[0].members[1]
    for job in (
        plan.jobs[name] for name in wrong.jobs if plan.jobs[name].kind in ("trail", "parity", "twin")
    ):
        store_probe(plan, job, 2 * slowdown, tensors=50)
    supervise(plan, list(plan.jobs.values())[-1])
    Store().save_plan(plan)
    return plan


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The pages lie in a folder of their own, as when they are mailed."""
    folder, mailed = (tmp_path_factory.mktemp(name) for name in ("site", "mailed"))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        sweep(Machine("Other CPU", 1), slowdown=1.25)
        Path("results").rename("slower")
        write_report(sweep(MACHINE), Store())
        shutil.copy(Store().report, mailed)
        found = regression.compare(
            *(regression.Sweep.open(Path(name)) for name in ("results", "slower")), 0.03
        )
        write_page(mailed / "compare.html", "compare.html", found=found)
        write_trace("b.json", [(f"{HOSTILE} {n}", 2 * n, 1, 7) for n in range(30)], 100)
        assert stepbench("diff", "a.json", "b.json", "--output", str(mailed / "diff.html")).returncode == 0
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium")), mailed, folder


@pytest.fixture
def visit(site):
    """Fails if the page fetches anything, or the browser complains."""
    browser, mailed, _ = site
    pages, complaints = [], []

    def opened(name="report.html", width=1280, unfold=True, **options):
        pages.append(page := browser.new_page(viewport={"width": width, "height": 800}, **options))
        own = ("data:", "blob:", (mailed / name).as_uri())
        page.on("request", lambda request: request.url.startswith(own) or complaints.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(str(error)))
        page.goto(own[-1])
        if unfold:
            page.evaluate("document.querySelectorAll('details').forEach((each) => each.open = true)")
        return page

    yield opened
    for page in pages:
        page.close()
    assert not complaints


def table_named(page, name):
    return page.locator(f".table:has([data-name={name}])").first


def downloaded(page, link):
    with page.expect_download() as download:
        link.click()
    return download.value.suggested_filename, Path(download.value.path()).read_bytes()


def records(text):
    return list(csv.DictReader(text.decode("utf-8-sig").splitlines()))


@pytest.mark.parametrize("width", [1280, 1110, 360])
@pytest.mark.parametrize("name", PAGES)
def test_nothing_is_fetched_run_or_clipped(visit, name, width):
    page = visit(name, width)
    assert page.evaluate(CLIPPED) == []
    assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")
    assert HOSTILE in page.inner_text("body")
    assert page.evaluate("window.ran") is None


def test_the_check_for_clipping_sees_a_table_that_is_too_wide(visit):
    page = visit()
    page.evaluate("document.querySelector('table').style.minWidth = '2000px'")
    assert page.evaluate(CLIPPED)


def faults(page):
    """It checks the first of each kind of table, and its first rows."""
    page.evaluate("""() => {
        const seen = new Set();
        for (const table of document.querySelectorAll("table")) {
            const kind = table.tHead.textContent;
            if (seen.has(kind)) table.parentNode.remove();
            seen.add(kind);
        }
    }""")
    return {each["id"]: each["nodes"][0]["html"] for each in Axe().run(page).response["violations"]}


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (360, "dark")])
@pytest.mark.parametrize("name", PAGES)
@pytest.mark.slow
def test_axe_finds_no_fault(visit, name, width, scheme):
    page = visit(name, width, color_scheme=scheme)
    assert faults(page) == {}
    assert (page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)") == (
        scheme == "light"
    )


@pytest.mark.slow
def test_axe_sees_faint_text(visit):
    page = visit("diff.html")
    page.evaluate("document.querySelector('h1').style.color = '#eee'")
    assert "color-contrast" in faults(page)


def test_a_plots_text_can_be_read_on_a_phone(visit, site):
    scale = visit(width=360).evaluate(
        "Math.min(...[...document.images].map((each) => each.width / each.naturalWidth))"
    )
    assert "font-size: 10.5px" in next(site[2].glob("results/plots/*.svg")).read_text()
    assert 10.5 * 4 / 3 * scale >= 10  # the file's unit is the point


def test_the_keyboard_reaches_the_end_and_sorts(visit):
    page = visit("diff.html")
    page.locator("th .sort").first.focus()
    page.keyboard.press("Enter")
    assert page.locator("th:has(.sort)").first.get_attribute("aria-sort") == "descending"
    page.locator("button").first.focus()
    for _ in range(page.locator("main :is(button:visible:not([tabindex]), input, a)").count() - 1):
        page.keyboard.press("Tab")
    assert page.evaluate("document.activeElement === [...document.links].at(-1)")


def test_paper_has_what_the_reader_unfolded_and_the_meanings_of_its_words(visit):
    page = visit(width=718, unfold=False)  # A4, less its margins
    hidden = "[...document.querySelectorAll('tr, img, pre')].filter((each) => !each.checkVisibility()).length"
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    words = page.inner_text("#words")
    assert page.evaluate(hidden) > 100 and "MFU:" in words and "FLOPs per byte:" not in words
    page.evaluate("document.querySelector('.unfold').click(); dispatchEvent(new Event('beforeprint'))")
    assert (page.evaluate(hidden), page.evaluate(CLIPPED)) == (0, [])
    assert "FLOPs per byte:" in page.inner_text("#words")
    assert page.evaluate("""[...document.querySelectorAll("td")].every((cell) =>
        cell.offsetLeft === cell.closest("table").rows[0].cells[cell.cellIndex].offsetLeft)""")


def test_a_printed_table_has_its_headings_on_each_sheet(visit):
    page = visit("diff.html")
    page.evaluate("document.body.replaceChildren(document.querySelector('table:has(.sort)'))")
    page.add_style_tag(content="th { color: #f0f } td { background: #0ff; height: 600px }")
    streams = re.findall(rb"/FlateDecode[^>]*>>\s*stream\n(.*?)\nendstream", page.pdf(), re.DOTALL)
    sheets = [sheet for sheet in map(zlib.decompress, streams) if b"0 1 1 rg" in sheet]
    assert len(sheets) > 1 and all(b"1 0 1 rg" in sheet for sheet in sheets)


def test_a_plot_keeps_its_colours_in_the_dark_theme(visit):
    page, middles = visit(unfold=False), []
    page.evaluate("document.body.replaceChildren(document.images[0])")
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        middles.append(imread(io.BytesIO(page.locator("img").screenshot()))[8:-8, 8:-8])
    assert middles[0].std() > 0.05 and abs(middles[0] - middles[1]).mean() < 0.001


def test_a_phones_first_screen_has_what_failed_and_what_is_recommended(visit):
    page = visit(width=360, unfold=False)
    for part in ("#failures", ".to-take .answer"):
        box = page.locator(part).first.bounding_box()
        assert box["y"] + box["height"] < 800


def test_an_option_is_not_broken_at_its_hyphens(visit):
    page = visit("diff.html")
    lines = page.evaluate(
        """(html) => [...Array(40).keys()].map((step) => {
            document.body.innerHTML = `<p style="width: ${100 + 3 * step}px">${html}</p>`;
            const range = new Range();
            range.selectNodeContents(document.querySelector("code"));
            return new Set([...range.getClientRects()].map((box) => Math.round(box.top / 10))).size;
        })""",
        prose("It may settle: `--config`"),
    )
    assert set(lines) == {1}


def test_the_first_screen_says_what_to_do_and_what_failed(visit):
    page = visit(unfold=False)
    shown = page.evaluate("""[...document.querySelectorAll(".decision, #failures")]
        .filter((each) => each.getBoundingClientRect().bottom < innerHeight).map((each) => each.innerText)""")
    failures, first, *_ = (" ".join(text.split()) for text in shown)
    assert f"Do not use {HOSTILE} / {HOSTILE}" in failures and "/ fails, its only run" in failures
    assert all(
        text in first
        for text in ("Switch on compile=true", "1.2", "41,000 MiB", "95% interval", "Not checked")
    )


def test_a_failure_shows_its_log_beside_its_table(visit):
    page = visit(unfold=False)
    target = page.locator("#experiment-1 tr", has_text="fails").first.locator("a").get_attribute("href")
    assert page.locator(f"#experiment-1 {target} pre").inner_text() == f"ValueError: {HOSTILE * 20}"


def test_a_word_is_explained_beside_it_when_it_is_touched_even_without_scripts(visit):
    page = visit(width=360, unfold=False, has_touch=True, java_script_enabled=False)
    for word, meaning in (
        ("95% interval", "19 times in 20"),
        ("MFU", layouts()["summary"].columns["mfu"].meaning),
        ("recommended", "has failed no check"),
    ):
        assert meaning not in page.inner_text("main")
        (button := page.locator("button", has_text=word).first).tap()
        shown = page.locator(":popover-open")
        assert meaning in shown.inner_text()
        box, touched = shown.bounding_box(), button.bounding_box()
        assert 0 <= box["x"] <= 360 - box["width"] and abs(box["y"] - touched["y"]) < box["height"] + 20
        page.keyboard.press("Escape")


def test_a_word_is_explained_to_the_keyboard_and_to_a_screen_reader(visit):
    page = visit(unfold=False)
    (button := page.locator("button", has_text="95% interval").first).press("Enter")
    assert "19 times in 20" in page.inner_text(":popover-open")
    page.keyboard.press("Escape")
    expect(button).to_be_focused()
    expect(button).to_have_accessible_description(re.compile("19 times in 20"))


def test_evidence_is_folded_under_its_answer_unless_that_is_bad(visit):
    page = visit(unfold=False)
    failed, held = page.locator(".question", has_text="Is it still right?").all()
    assert f"No for '{HOSTILE}'." in failed.inner_text() and failed.locator("table").is_visible()
    assert "Yes" in held.inner_text() and not held.locator("table").is_visible()


def test_a_long_table_unfolds_and_filters(visit):
    table = table_named(visit(), "experiment-1-1_1-kernels")
    rows = table.locator("tbody tr:visible")
    assert rows.count() == 12
    table.get_by_role("searchbox").fill("NCCL _39")
    assert (rows.count(), table.locator("output").inner_text()) == (1, "1 of 40 rows")
    table.get_by_role("searchbox").fill("")
    table.get_by_role("button", name="Show all 40 rows").click()
    assert rows.count() == 40


def test_a_table_sorts_and_downloads_whole_with_one_value_to_a_column(visit, site):
    page = visit()
    table = table_named(page, "experiment-1")
    table.get_by_role("button", name="Sort by Samples/s").click()
    assert table.locator("tbody td").first.inner_text().startswith("long")
    name, text = downloaded(page, table.get_by_text("Download CSV"))
    stored = records((site[2] / "results/tables/summary.csv").read_bytes())[:4]
    names = ("point", "samples_per_s", "speedup_low", "speedup_high", "verdict", "reason", "set.precision")
    assert [[row[key] for key in names] for row in records(text)] == [
        [row[key] for key in names] for row in stored
    ]
    assert (name, stored[0]["point"]) == ("experiment-1.csv", "'=1+1")
    _, text = downloaded(page, table_named(page, "experiment-1-1_1-kernels").get_by_text("Download CSV"))
    assert len(kernels := records(text)) == 40 and all(row["name"].endswith(">") for row in kernels)


@pytest.mark.parametrize("scripts", [True, False])
def test_the_whole_tables_come_out_of_the_page(visit, site, scripts):
    page = visit(unfold=False, java_script_enabled=scripts)
    page.get_by_text("All figures").click()
    name, text = downloaded(page, page.locator("#downloads").get_by_text("kernels.csv"))
    assert name == "kernels.csv" + ".gz" * (not scripts)
    assert records(text if scripts else gzip.decompress(text)) == records(
        (site[2] / "results/tables/kernels.csv").read_bytes()
    )


def test_without_scripts_every_row_can_be_read(visit):
    page = visit(unfold=False, java_script_enabled=False)
    page.get_by_text("Why?").first.click()
    page.get_by_text("The kernels of =1+1").click()
    assert table_named(page, "experiment-1-1_1-kernels").locator("tbody tr:visible").count() == 40
    assert page.locator("button:not([popovertarget]), input").count() == 0


def test_the_comparison_says_what_got_slower_what_changed_and_why(visit):
    page = visit("compare.html", unfold=False)
    text = " ".join(page.inner_text("main").split())
    assert "/ =1+1' is 20.0% slower" in text and "its mathematics changed" in text
    assert "Test CPU, 1 threads Other CPU, 1 threads" in text
    assert page.locator("details[open] .bars").first.is_visible() and "ampere_sgemm_0" in text
    assert page.locator(".curves circle").count() == 2

import re
import shutil
from dataclasses import replace
from html.parser import HTMLParser
from itertools import pairwise
from pathlib import Path

import pytest
from chromium import open_chromium
from click.testing import CliRunner
from memory_ir import alloc, text_of, use

import ttsolve
from ttsolve.cli import main
from ttsolve.ir.locations import Source
from ttsolve.reports.findings import findings_of
from ttsolve.reports.html import memory_map, sources, timeline

EXAMPLES = Path(__file__).parents[2] / "examples" / "ir"
ALONE = ttsolve.Options(use_triton=False)
MARKUP = "</title></script><img src=x onerror=document.title=1>{{7*7}}"

# For a negative n, (n + i) / 4 rounds towards zero, so it is not constant in aligned groups of 4.
DIVISION = """
module {
  tt.func public @shifted(%p: !tt.ptr<f32> {tt.divisibility = 16 : i32}, %n: i32 {tt.divisibility = 16 : i32}) {
    %four = arith.constant dense<4> : tensor<128xi32>
    %i = tt.make_range {end = 128 : i32, start = 0 : i32} : tensor<128xi32>
    %ns = tt.splat %n : i32 -> tensor<128xi32>
    %sum = arith.addi %ns, %i : tensor<128xi32>
    %q = arith.divsi %sum, %four : tensor<128xi32> loc("SOURCE":2:4)
    %ps = tt.splat %p : !tt.ptr<f32> -> tensor<128x!tt.ptr<f32>>
    %at = tt.addptr %ps, %q : tensor<128x!tt.ptr<f32>>, tensor<128xi32>
    %x = tt.load %at : tensor<128x!tt.ptr<f32>>
    tt.return
  }
}
"""
BROKEN_HINT = DIVISION.replace("arith.divsi %sum, %four", "arith.addi %ns, %i {tt.divisibility = dense<64> : tensor<1xi32>}")  # fmt: skip


@pytest.fixture(scope="module")
def report():
    files = [EXAMPLES / f"{name}.ttgir" for name in ("gated_gemm", "blackwell_attention")]
    return ttsolve.analyze(files, ttsolve.Options(curve=True, use_triton=False))


@pytest.fixture(scope="module")
def browser():
    pytest.importorskip("selenium")
    opened = open_chromium("window-size=1280,900")
    if opened is None:
        pytest.skip("needs chromium and chromedriver on PATH")
    with opened:
        yield opened


@pytest.fixture
def show(browser, tmp_path):
    def opened(report):
        report.save_html(tmp_path / "page.html")
        browser.get((tmp_path / "page.html").as_uri())
        return lambda selector: browser.find_elements("css selector", selector)

    yield opened
    assert browser.get_log("browser") == []  # script errors, bad SVG and refused requests


def tags(text):
    found, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, dict(attributes)))
    parser.feed(text)
    return found


@pytest.mark.parametrize(
    ("command", "sections"),
    [
        ("analyze", ["schedule", "memory shared", "axis"]),
        ("schedule", ["schedule"]),
        ("memory", ["memory shared"]),
        ("axis", ["axis"]),
    ],
)
def test_each_command_writes_a_page_that_refers_to_nothing_else(tmp_path, command, sections):
    page, file = tmp_path / "page.html", str(EXAMPLES / "tma_gemm.ttgir")
    plain = CliRunner().invoke(main, [command, file, "--no-triton"])
    result = CliRunner().invoke(main, [command, file, "--no-triton", "--html", str(page)])
    assert (result.exit_code, result.stdout) == (0, plain.stdout)
    found = tags(page.read_text(encoding="utf-8"))
    assert [attributes["class"] for tag, attributes in found if tag == "section"] == sections
    assert not any("src" in each or each.get("href", "#")[0] != "#" for _, each in found)
    assert not re.search(r"url\(|@import|https?:", page.read_text(encoding="utf-8"))


def test_a_slip_on_the_command_line_loses_no_file(tmp_path):
    kernel, page = tmp_path / "k.ttgir", tmp_path / "page.html"
    kernel.write_text("not IR")
    page.write_text("yesterday's")
    for arguments in (
        ["--html", kernel, EXAMPLES / "gemm.ttgir"],
        ["--html", tmp_path / "missing" / "page.html", kernel],
        ["--html", page, kernel],
    ):
        assert CliRunner().invoke(main, ["memory", *map(str, arguments)]).exit_code == 2
    assert (kernel.read_text(), page.read_text()) == ("not IR", "yesterday's")


def test_a_bad_file_is_named_on_the_page_of_the_others(tmp_path):
    (tmp_path / "bad.ttgir").write_text("module {")
    arguments = [tmp_path / "bad.ttgir", EXAMPLES / "gemm.ttgir", "--html", tmp_path / "page.html"]
    assert CliRunner().invoke(main, ["memory", "--no-triton", *map(str, arguments)]).exit_code == 2
    text = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "bad.ttgir:1" in text and "<h2>gemm</h2>" in text


def test_in_a_timeline_dots_take_turns_and_follow_their_loads(report):
    loop = report.kernels[0].schedule.loops[0]
    for schedule in (loop.heuristic, loop.best):
        loads, dots = (
            [
                run
                for bar in schedule.timeline
                if bar.name.startswith(name)
                for run in timeline.runs(schedule, bar)
            ]
            for name in ("tt.load", "ttng.warp_group_dot")
        )
        dots.sort(key=lambda run: run.start)
        assert len(dots) == 2 * (schedule.stages - 1 + timeline.STEADY_PASSES)
        assert all(one.end <= other.start for one, other in pairwise(dots))
        for load in loads:
            assert load.end <= max(dot.start for dot in dots if dot.iteration == load.iteration)


def test_buffers_overlap_on_the_map_only_if_they_do_in_memory(report):
    memory = report.kernels[0].memory

    def overlaps(space):
        shapes = memory_map.memory_map("shared", space, memory.points, best=False).shapes
        boxes = [[float(n) for n in re.findall(r"[\d.]+", shape.path)[:4]] for shape in shapes]
        return sum(
            min(x + w, u + a) - max(x, u) > 0.3 and min(y + h, v + b) - max(y, v) > 0.3
            for at, (x, y, w, h) in enumerate(boxes)
            for u, v, a, b in boxes[:at]
        )

    piled = tuple(replace(buffer, offset=0) for buffer in memory.shared.buffers)
    assert overlaps(memory.shared) == 0
    assert overlaps(replace(memory.shared, buffers=piled)) == 3


def test_only_source_code_is_quoted(tmp_path):
    for name in ("kernel.py", "notes.txt"):
        (tmp_path / name).write_bytes(b"\xef\xbb\xbffirst\r\n  second\r\n")
    assert sources.line_of(Source(str(tmp_path / "kernel.py"), 2)) == "second"
    for name, line in (("kernel.py", 9), ("notes.txt", 1), ("gone.py", 1), ("x" * 999 + ".py", 1)):
        assert sources.line_of(Source(str(tmp_path / name), line)) is None


def test_the_page_draws_every_chart(report, show):
    find = show(replace(report, kernels=report.kernels[:1]))
    own, best = find(".timeline .chart")
    assert own.rect["y"] == best.rect["y"] and own.rect["x"] + own.rect["width"] < best.rect["x"]
    assert all(phase in own.text for phase in ("prologue", "steady", "epilogue"))
    assert all("modelled" in caption.text for caption in find(":is(.timeline, .curve) figcaption"))
    assert [mark.text for mark in find(".curve .tritons.current text")] == ["4"]
    assert "peak 256.0 KiB" in find(".map .chart")[0].text


def test_hundreds_of_kernels_sort_filter_and_unfold(report, show, browser):
    first = report.kernels[0]
    schedule = replace(first.schedule, heuristic_allowed=True, best=1000, loops=(), curve=())
    first = replace(first, name="k0", memory=None, axis=None)
    kernels = [first] + [
        replace(first, name=f"k{n}", schedule=replace(schedule, heuristic=1000 + n * 7 % 200))
        for n in range(1, 200)
    ]
    find = show(ttsolve.Report(tuple(kernels)))

    def top():
        names = [link.text for link in find(".overview tr:nth-child(-n+2) a")]
        assert names == [title.text for title in find(".kernel:nth-child(-n+2) h2")]
        return names

    assert top() == ["k0", "k57"]  # over the limits, and then a gap of 19.9%
    for column, expected in ((0, ["k0", "k1"]), (0, ["k199", "k198"]), (2, ["k0", "k57"])):
        find("th button")[column].click()
        assert top() == expected
    find("th button")[2].click()
    assert top() == ["k143", "k86"]

    find(".filter")[0].send_keys("K123")
    (link,) = find(".overview tr:not([hidden]) a")
    assert not find(".kernel[open]") and find(".search output")[0].text == "1 of 200 kernels"
    link.click()
    assert [title.text for title in find(".kernel[open]:not([hidden]) h2")] == ["k123"]
    assert "Schedule" in find(".kernel[open] h3")[0].text and len(find("h3")) == 1

    page = browser.current_url.partition("#")[0]
    browser.get("about:blank")
    browser.back()
    assert len(find(".overview tr:not([hidden]) a")) == 1
    browser.back()
    assert browser.current_url == page and find(".search output")[0].text == "1 of 200 kernels"

    def opened():
        return {title.text for title in find(".kernel[open]:not([hidden]):has(h3) h2")}

    for anchor, name in (("kernel-8", "k7"), ("k150", "k150")):
        browser.get(f"{page}#{anchor}")
        eventually(browser, lambda name=name: name in opened())
    browser.refresh()
    assert opened() == {"k150"}


def eventually(browser, holds):
    from selenium.webdriver.support.wait import WebDriverWait

    WebDriverWait(browser, 20, poll_frequency=0.05).until(lambda _: holds())


def test_back_returns_to_the_table(report, show, browser):
    find = show(report)
    find(".overview a")[1].click()
    eventually(browser, lambda: browser.execute_script("return scrollY") > 500)
    browser.back()
    eventually(browser, lambda: browser.execute_script("return scrollY") == 0)


def test_the_page_says_all_that_the_terminal_does(report, show):
    cases = EXAMPLES.parents[1] / "tests" / "cases"
    more = [cases / name for name in ("gram_2_stages", "advance_inside_if", "gluon")]
    more += [DIVISION.replace("SOURCE", "k.py"), BROKEN_HINT]
    kernels = (*report.kernels, *ttsolve.analyze(more, ALONE).kernels)
    find = show(ttsolve.Report(kernels))

    def squeezed(text):
        return re.sub(r"[\s`]", "", text)

    page = squeezed(find(".kernels")[0].text)
    terminal = squeezed(str(ttsolve.Report(kernels)))
    said = [each for kernel in kernels for each in findings_of(kernel)]
    texts = [each.headline for each in said]
    texts += [one.text for each in said for one in each.statements if not one.is_detail]
    assert {each.topic.value for each in said} >= {"fault", "too large", "faster", "maybe"}
    assert [text for text in texts if squeezed(text) not in page] == []
    assert [text for text in texts if squeezed(text) not in terminal] == []
    for text in (
        "ttsolve run --apply SCRIPT",
        "keep Triton's: the gain needs",
        "MMA latencies 1 1",
    ):
        assert squeezed(text) in page
    assert "FitsB200;notA10" in page and re.search(r"n=\d+breaksit", page)


def test_autotuned_builds_show_their_tiles_and_overflows_sort_by_size(show, tmp_path):
    for letter, name in zip("ABC", ("gated_gemm", "gemm", "wide_gemm"), strict=True):
        (folder := tmp_path / "cache" / (letter * 52)).mkdir(parents=True)
        for suffix in (".ttgir", ".json"):
            shutil.copy(EXAMPLES / f"{name}{suffix}", folder / f"k{suffix}")
    find = show(ttsolve.analyze(tmp_path / "cache", ALONE, only="memory"))

    def sizes():
        return [cell.text for cell in find(".overview td:nth-child(3) b")]

    assert sizes() == ["288.0 KiB", "256.0 KiB", "96.0 KiB"]
    table = find(".overview")[0].text
    assert "tiles 128x128 128x256, 8 warps, num_stages 3" in table and "CCCC" not in table
    for expected in (sizes(), sizes()[::-1]):
        find("th button")[2].click()
        assert sizes() == expected


def test_unscheduled_ir_shows_its_rings_and_no_buffer_hides(show):
    options = replace(ALONE, num_stages=10)
    (kernel,) = ttsolve.analyze(EXAMPLES / "gemm.before.ttgir", options, only="memory").kernels
    many = text_of(*(alloc(f"b{n}", 16384) for n in range(20)), *(use(f"b{n}", 16384) for n in range(20)))  # fmt: skip
    find = show(ttsolve.Report((kernel, *ttsolve.analyze(many, ALONE, only="memory").kernels)))
    assert "about 320.0 KiB" in find("#kernel-1 h3 .bad")[0].text and not find("#kernel-1 h3 .good")
    assert "32.0 KiB in 2 smaller buffers" in find("#kernel-2 .peak-list")[0].text
    assert find("#kernel-2 .peak-list")[0].text.count("16.0 KiB") == 18


def test_blocks_per_sm_has_one_value(show):
    report = ttsolve.analyze(EXAMPLES / "row_distance.ttgir", ALONE, only=("schedule", "memory"))
    assert report.kernels[0].memory.occupancy.blocks == 13
    assert re.findall(r"(\d+) blocks? per SM", show(report)(".kernel")[0].text) == ["8", "8"]


def test_charts_are_read_by_keyboard_and_on_a_telephone(report, show, browser):
    from selenium.webdriver import ActionChains, Keys

    size = {"width": 375, "height": 700, "deviceScaleFactor": 1, "mobile": True}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
    try:
        find = show(replace(report, kernels=report.kernels[:1]))
        assert browser.execute_script("return document.documentElement.scrollWidth") == 375
        texts = browser.execute_script(
            "return [...document.querySelectorAll('.chart text')]"
            ".map((text) => text.getBoundingClientRect()).filter((box) => box.width)"
        )
        assert min(text["height"] for text in texts) >= 11 and len(texts) > 50
        assert all(text["left"] >= 0 and text["right"] <= 375 for text in texts)
        for _ in range(10):  # a chart is one stop
            ActionChains(browser).send_keys(Keys.TAB).perform()
            if find(".readout")[-1].text:
                break
        ActionChains(browser).send_keys(Keys.ARROW_RIGHT).perform()
        first, second, curve, memory = (each.text for each in find(".readout"))
        assert all("kernels.py:" in each and "(modelled)" in each for each in (first, second))
        assert "num_stages=1" in curve and "KiB (estimated)" in curve
        assert "64.0 KiB at offset" in memory
    finally:
        browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def test_each_role_has_a_lane_and_each_consumer_a_row_of_dots(report):
    loop = report.kernels[0].schedule.loops[0]
    own = loop.heuristic
    work = [bar for bar in own.timeline if bar.unit != timeline.MEMORY]
    bars = [replace(bar, role=f"consumer {turn}") for bar in work for turn in (2, 1)]
    bars.append(replace(work[0], unit=timeline.ISSUE, role="producer"))
    plain, roles = timeline.timelines(loop, [own, replace(own, timeline=tuple(bars))])
    assert [lane.text for lane in plain.lanes[-2:]] == ["tensor cores", "instructions"]
    assert [lane.text for lane in roles.lanes[-3:]] == ["producer", "consumer 1", "consumer 2"]
    rows = {(one.title.splitlines()[0][-1], one.followed.split()[1].partition("h")[0]) for one in roles.shapes if one.kind == "tensor"}  # fmt: skip
    assert len(rows) == len({y for _, y in rows}) == 2


@pytest.mark.parametrize("padding", [0, 10], ids=["unfolded", "folded"])
def test_a_false_claim_stands_at_its_line_and_all_text_stays_text(tmp_path, show, browser, padding):
    (tmp_path / "k.py").write_text(f"i = tl.arange(0, 128)\nq = (n + i) // 4  # {MARKUP}\n")
    gemm = (EXAMPLES / "gemm.ttgir").read_text().replace("examples/kernels.py", MARKUP)
    gemm = re.sub(r'loc\("\w+"\(', f'loc("{MARKUP}"(', gemm).replace("@gemm", f'@"{MARKUP}"')
    texts = [DIVISION.replace("SOURCE", str(tmp_path / "k.py")), gemm]
    found = ttsolve.analyze(texts, ttsolve.Options(use_triton=False))
    scheduled = ttsolve.analyze(
        (EXAMPLES / "gemm.before.ttgir").read_text().replace("kernels.py", MARKUP.replace("/", "")),
        ttsolve.Options(use_triton=False),
        only="schedule",
    )
    kernels = (*found.kernels, replace(scheduled.kernels[0], file=f"\udcff{MARKUP}"))
    kernels += (replace(kernels[0], axis=None, notes=(f"</noscript>{MARKUP}",)),) * padding
    find = show(ttsolve.Report(kernels, (ttsolve.InputError(MARKUP),)))
    for number in range(1, 5):
        for link in find(f".overview a[href='#kernel-{number}']"):
            link.click()
    finding = find("#kernel-1 .finding")[0].text
    assert f"k.py:2  q = (n + i) // 4  # {MARKUP}" in finding
    assert "constancy" in finding and "n = -" in finding
    assert MARKUP in [title.text for title in find("h2")]
    assert not find("img") and len(find("script")) == 1 and browser.title.startswith("ttsolve")


def test_two_reports_share_a_notebook_without_touching_it(report, browser, tmp_path):
    cells = "".join(f"<div>{each._repr_html_()}</div>" for each in (report, report))
    outside = "<h1 id=mine>mine</h1>" + report.kernels[0]._repr_html_()
    (tmp_path / "book.html").write_text(f"<meta charset=utf-8>{cells}{outside}", encoding="utf-8")
    browser.get((tmp_path / "book.html").as_uri())
    first, second = browser.find_elements("css selector", ".overview")
    second.find_element("css selector", "button").click()
    assert first.find_element("css selector", "a").text == "gated_gemm"
    assert second.find_element("css selector", "a").text == "attention"
    assert browser.find_element("id", "mine").value_of_css_property("font-size") == "32px"

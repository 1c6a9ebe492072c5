import re
from dataclasses import replace
from html.parser import HTMLParser
from itertools import pairwise
from pathlib import Path

import pytest
from chromium import open_chromium
from click.testing import CliRunner

import ttsolve
from ttsolve.cli import main
from ttsolve.ir.locations import Source
from ttsolve.reports.html import memory_map, sources, timeline

EXAMPLES = Path(__file__).parents[2] / "examples" / "ir"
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
    own, best = find(".timeline svg")
    assert own.rect["y"] == best.rect["y"] and own.rect["x"] + own.rect["width"] < best.rect["x"]
    assert all(phase in own.text for phase in ("prologue", "steady", "epilogue"))
    assert all("modelled" in caption.text for caption in find(":is(.timeline, .curve) figcaption"))
    assert [mark.text for mark in find(".curve .tritons.current text")] == ["4"]
    assert "peak 256.0 KiB" in find(".map svg")[0].text


def test_hundreds_of_kernels_sort_filter_and_unfold(report, show):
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
    assert not find(".kernel[open]")
    link.click()
    assert [title.text for title in find(".kernel[open]:not([hidden]) h2")] == ["k123"]
    assert "Schedule" in find(".kernel[open] h3")[0].text and len(find("h3")) == 1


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
    for link in find(".overview a")[:4]:
        link.click()
    finding = find(".axis .source")[0].text
    assert finding.startswith(f"k.py:2  q = (n + i) // 4  # {MARKUP}")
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

"""Make picture.png: the schedule of a block-scaled fp8 GEMM in the HTML report."""

from __future__ import annotations

import io
import os
import runpy
import sys
import tempfile
from pathlib import Path

from PIL import Image

import ttsolve

ROOT = Path(__file__).resolve().parents[1]
KERNEL = "benchmarks/schedules/h200/ir/fp8_scaled_128x128x128.ttgir.gz"


def main() -> None:
    os.chdir(ROOT)
    report = ttsolve.analyze(KERNEL, ttsolve.Options(curve=True, gpu="h200"), only="schedule")
    open_chromium = runpy.run_path("tests/support/chromium.py")["open_chromium"]
    browser = open_chromium("window-size=1100,1400", "force-device-scale-factor=1.5")
    with (
        browser or sys.exit("needs chromium and chromedriver"),
        tempfile.TemporaryDirectory() as at,
    ):
        report.save_html(Path(at, "page.html"))
        browser.get(Path(at, "page.html").as_uri())
        shot = browser.find_element("css selector", ".kernel").screenshot_as_png
    colours = Image.open(io.BytesIO(shot)).convert("RGB").quantize(256)
    colours.save("docs/picture.png", optimize=True)


if __name__ == "__main__":
    main()

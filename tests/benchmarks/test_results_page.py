import gzip
import json
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SCRIPTS = ROOT / "benchmarks" / "results"


def test_the_page_of_results_is_written_from_a_run(tmp_path, monkeypatch):
    pytest.importorskip("psutil")
    corpus, run, page = tmp_path / "corpus", tmp_path / "run.json", tmp_path / "results.md"
    case = {"case": "3.9.0/gated", "triton": "3.9.0", "sm": 90, "num_stages": 4}
    case |= {"package": "examples", "kernel": "gated_gemm"}
    (corpus / case["case"]).mkdir(parents=True)
    (corpus / "index.jsonl").write_text(json.dumps(case))
    for stage, suffix in (("before", ".before.ttgir"), ("final", ".ttgir")):
        text = (ROOT / "examples" / "ir" / f"gated_gemm{suffix}").read_bytes()
        (corpus / case["case"] / f"{stage}.ttgir.gz").write_bytes(gzip.compress(text))
    subprocess.run([sys.executable, SCRIPTS / "run.py", tmp_path, run], check=True)
    saved = json.loads(run.read_text())
    assert saved["before"]["peak_bytes"] > 10**7 and saved["before"]["seconds"] > 0

    shutil.copy(ROOT / "docs" / "results.md", page)
    monkeypatch.setattr(sys, "argv", ["page.py", str(run), "--page", str(page)])
    runpy.run_path(str(SCRIPTS / "page.py"), run_name="__main__")
    text = page.read_text(encoding="utf-8")
    assert "| 0 | - | - | - | - | - | 1 | 1 | 0 |" in text  # over the limit, and another fits
    assert "| 3.9.0 | 1 | 1 (100.0%) | 0.0% | 0 |" in text  # its packing is optimal
    assert "| 3.4.0 |" not in text
    assert "1 compilations of 1 kernels from examples, by Triton 3.9.0 for sm_90" in text


def test_without_a_corpus_it_says_how_to_make_one(tmp_path):
    pytest.importorskip("psutil")
    command = [sys.executable, SCRIPTS / "run.py", tmp_path]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert ended.returncode == 2 and "published/build.py" in ended.stderr

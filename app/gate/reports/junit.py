"""The verdict of `check` as JUnit XML: a test case for each kernel and kind of check."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from ttsolve.gate.reports.check import labels
from ttsolve.gate.verdict import Check, Outcome, Verdict

# JUnit has no word for undecided. It must not look like a pass, nor like a proved failure.
_TAGS = {Outcome.FAILED: "failure", Outcome.UNDECIDED: "error", Outcome.SKIPPED: "skipped"}
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def junit_xml(verdict: Verdict) -> str:
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", name="ttsolve check")
    for label, kernel in zip(labels(verdict.kernels), verdict.kernels, strict=True):
        _add_cases(suite, kernel.file, f"{label}: ", kernel.checks)
    _add_cases(suite, "ttsolve", "", verdict.general)
    troubles = [(error.file or "ttsolve", str(error)) for error in verdict.report.errors]
    for file, message in troubles + [("ttsolve", "interrupted")] * verdict.report.interrupted:
        case = SubElement(suite, "testcase", classname=file, name="input")
        SubElement(case, "error", type="input", message=message).text = message
    counts = {"tests": "testcase", "failures": "*/failure", "errors": "*/error"}
    for key, path in (counts | {"skipped": "*/skipped"}).items():
        suite.set(key, str(len(suite.findall(path))))
    indent(root)
    text = _NOT_IN_XML.sub("\ufffd", tostring(root, "unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n'


def _add_cases(suite: Element, file: str, prefix: str, checks: Sequence[Check]) -> None:
    for title in dict.fromkeys(check.title for check in checks):
        group = [check for check in checks if check.title == title]
        case = SubElement(suite, "testcase", classname=file, name=prefix + title)
        gravest = min(group, key=lambda check: list(Outcome).index(check.outcome))
        if tag := _TAGS.get(gravest.outcome):
            part = SubElement(case, tag, message=gravest.message)
            part.attrib |= {} if tag == "skipped" else {"type": gravest.outcome.value}
        else:
            part = SubElement(case, "system-out")
        part.text = "\n".join(_lines(group))


def _lines(checks: Iterable[Check]) -> Iterable[str]:
    for check in checks:
        yield f"{check.outcome.value}: {check.message}"
        yield from (f"  {detail}" for detail in check.details)

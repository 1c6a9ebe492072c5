"""The copies of Triton's rules, their audit, the probe of Triton, and the command."""

import json
import runpy
from pathlib import Path

import pytest
from click.testing import CliRunner

from ttsolve.cli import main
from ttsolve.compiler.installed import triton_rules, triton_version
from ttsolve.heuristics.axis import infer_axis_info
from ttsolve.heuristics.axis.rules import apply_rule
from ttsolve.ir.files import read_modules
from ttsolve.ir.text.parser import parse_modules
from ttsolve.solver.axis.audit import audit_rule
from ttsolve.solver.status import Limit

EXAMPLES = Path(__file__).parents[2] / "examples"
KERNEL = """
#rows = #ttg.blocked<{sizePerThread = [4], threadsPerWarp = [32], warpsPerCTA = [4], order = [0]}>
module attributes {"ttg.num-warps" = 4 : i32} {
  tt.func public @f(%p: !tt.ptr<f16> {tt.divisibility = 16 : i32},
                    %n: i32 {tt.divisibility = 2 : i32}) {
    %lanes = tt.make_range {start = 0 : i32, end = 512 : i32} : !T
    %ns = tt.splat %n : i32 -> !T
    %eights = arith.constant dense<8> : !T
    %twice = arith.addi %lanes, %lanes : !T
    %scaled = arith.muli %lanes, %eights : !T
    %most = arith.maxsi %lanes, %eights : !T
    %mask = arith.cmpi slt, %lanes, %ns : !T
    %ps = tt.splat %p : !tt.ptr<f16> -> !P
    %at = tt.addptr %ps, %lanes : !P, !T
    %x = tt.load %at, %mask : !P
    tt.return
  }
}
"""
KERNEL = KERNEL.replace("!T", "tensor<512xi32, #rows>").replace(
    "!P", "tensor<512x!tt.ptr<f16>, #rows>"
)


def values_of(module):
    return {value.name: value for op in module.op.walk() for value in op.results}


@pytest.mark.parametrize(
    ("rules", "twice", "scaled", "most"),
    [("2022", 2**16, 2**19, 1), ("3.4", 2**30, 8, 8), ("3.6", 2**30, 8, 1), ("3.9", 2, 8, 1)],
)
def test_rule_sets_differ_in_divisibility(rules, twice, scaled, most):
    module = parse_modules(KERNEL, "k.ttgir", 1)[0]
    claims, values = infer_axis_info(module, rules), values_of(module)
    found = [claims.of(values[name]).divisibility[0] for name in ("%twice", "%scaled", "%most")]
    assert found == [twice, scaled, most]


def test_widths_come_from_claims_and_layout():
    module = parse_modules(KERNEL, "k.ttgir", 1)[0]
    claims, values = infer_axis_info(module, "3.9"), values_of(module)
    assert claims.pointer_alignment(values["%at"]) == 8
    assert claims.pointer_vector_size(values["%at"]) == 4
    assert claims.mask_alignment(values["%mask"]) == 2


@pytest.mark.parametrize(
    ("rules", "name", "verdict"),
    [
        *(("2022", f"arith.{name}", "unsound") for name in ("muli", "remui")),
        *(("3.9", f"arith.{name}", "unsound") for name in ("divsi", "remsi")),
        ("3.9", "arith.muli", "sound"),
        # The verifier's own shortcuts rest on these.
        *(
            ("3.9", f"tt.{name}", "sound")
            for name in "splat broadcast expand_dims trans reshape".split()
        ),
    ],
)
def test_audit(rules, name, verdict):
    audit = audit_rule(name, lambda op, *infos: apply_rule(op, list(infos), rules), rules, Limit())
    assert audit.verdict == verdict
    assert not any(example.overflow_only for example in audit.counterexamples.values())


def axis(*arguments):
    return CliRunner().invoke(main, ["axis", "--no-triton", *map(str, arguments)])


def test_proposed_rules_are_audited():
    audits = json.loads(axis("--rule", EXAMPLES / "axis_rule.py", "--json").stdout)["audit"]
    assert {a["rule"]: a["verdict"] for a in audits} == {
        "arith.andi": "sound",
        "arith.ori": "unsound",
    }


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1", "must define RULES"),
        ("RULES = {", "rule.py:1: SyntaxError"),
        ("RULES = {'arith.sqrt': print}", "no audit for arith.sqrt"),
        ("RULES = {'arith.addi': lambda op, a, b: 4}", "must give an AxisInfo"),
        ("\nRULES = {'arith.addi': lambda op, a, b: 1 // 0}", "rule.py:2: ZeroDivisionError"),
    ],
)
def test_a_bad_rule_file_is_bad_input(tmp_path, source, message):
    (tmp_path / "rule.py").write_text(source)
    result = axis("--rule", tmp_path / "rule.py")
    assert (result.exit_code, message in result.stderr) == (2, True)


@pytest.fixture
def kernel(tmp_path):
    (tmp_path / "k.ttgir").write_text(KERNEL)
    return tmp_path / "k.ttgir"


def test_a_given_claim_is_judged(kernel):
    result = axis(kernel, "--value", "%twice", "--claim", '{"divisibility": [4]}', "--json")
    (entry,) = json.loads(result.stdout)["kernels"][0]["axis"]
    assert (result.exit_code, entry["verdict"], entry["witness"]["index"]) == (0, "refuted", [1])
    assert entry["strongest"] == {"contiguity": [1], "divisibility": [2], "constancy": [1]}


def test_the_report_names_the_fault(kernel):
    text = " ".join(axis(kernel, "--value", "twice", "--rules", "3.6").stdout.split())
    assert "sum: divisibility [2^30] of %twice (arith.addi) is false" in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--value", "%nope"], "is called %nope"),
        (["--claim", '{"constancy": [2]}'], "--claim needs --value"),
        (["--value", "%at", "--claim", "[4"], "a claim is JSON"),
        (["--value", "%at", "--claim", '{"constancy": [3]}'], "power of two"),
        (["--value", "%at", "--claim", '{"constancy": [2, 2]}'], "one for each axis"),
        (["--value", "%at", "--claim", '{"constancy": [1024]}'], "cannot exceed"),
        (["--audit"], "not kernels"),
    ],
)
def test_bad_usage(kernel, arguments, message):
    result = axis(kernel, *arguments)
    assert (result.exit_code, message in result.stderr) == (2, True)


@pytest.mark.skipif(not triton_version(), reason="needs Triton")
def test_the_probe_reads_what_the_rules_infer(kernel):
    from ttsolve.compiler.axis_probe import read_claims

    without_layouts = parse_modules(KERNEL.replace(", #rows", ""), "k.ttir", 1)[0]
    for module in (read_modules(kernel)[0], without_layouts):
        values, inferred = values_of(module), infer_axis_info(module, triton_rules())
        asked = read_claims(module, [values[name] for name in ("%scaled", "%mask", "%at", "%x")])
        assert len(asked) == 4
        assert all(claim.axes == inferred.of(value).axes for value, claim in asked.items())


@pytest.mark.skipif(not (triton_version() or "").startswith("3.9"), reason="needs Triton 3.9")
def test_each_live_fault_is_flagged_from_python():
    found = {}
    for report in runpy.run_path(str(EXAMPLES / "axis_faults.py"))["analyze"]().kernels:
        claim = next(claim for claim in report.axis.claims if claim.fault)
        assert claim.fault.cause.source.file.endswith("axis_faults.py")
        found[report.name] = (claim.fault.cause.kind, claim.overflow_only)
    assert found == {
        "signed_division": ("signed division", False),
        "signed_remainder": ("signed remainder", False),
        "loop_counter": ("loop counter", False),
        "zero_extension": ("zero extension", False),
        "unsigned_maximum": ("minimum or maximum", False),
        "shortened_run": ("hint that shortens a run", False),
        "sign_extension": ("sign extension", True),
        "pointer_offset": ("pointer offset", True),
    }

"""Reduced tests, the remarks of lit tests, and proposed rules on kernels."""

import json
import re
from pathlib import Path

import pytest
from axis_ir import ARGUMENTS, PRELUDE, QUOTIENT, P, T, analysed, load
from click.testing import CliRunner

from ttsolve.cli import main

CASES = Path(__file__).parents[1] / "cases"
REMAINDER = f"%v = arith.remsi %run, %fours : {T}"
NOISE = (
    f"%w = arith.muli %run, %ks : {T}\n%to = tt.addptr %ps, %w : {P}, {T}\n%y = tt.load %to : {P}"
)
HELPER = f"""tt.func private @helper(%ps: {P}, %a: {T}) {{
    %four = arith.constant dense<4> : {T}
    %q = arith.remsi %a, %four : {T}
    {load("%q")}
    tt.return }}"""


def axis(*arguments):
    return CliRunner().invoke(main, ["axis", "--no-triton", "--rules", "3.9", *map(str, arguments)])


def kernel_in(result):
    assert result.stdout, result.stderr
    return json.loads(result.stdout)["kernels"][0]


def saved(folder, body):
    path = folder / "k.ttir"
    path.write_text(f"tt.func public @f({ARGUMENTS}) {{{PRELUDE}{body}\ntt.return }}\n")
    return path


@pytest.mark.parametrize(
    ("body", "kind", "overflow_only"),
    [
        (f"{NOISE}\n{REMAINDER}\n{load('%v')}", "signed remainder", False),
        (f"scf.if %flag {{ {QUOTIENT}\n{load('%v')} }}", "signed division", False),
        (f"tt.call @helper(%ps, %run) : ({P}, {T}) -> ()", "signed remainder", False),
        (f"%v = arith.addi %ks, %lanes : {T}\n{load('%v')}", "pointer offset", True),
        (
            f"""scf.for %i = %c0 to %k step %c1 iter_args(%from = %c0) -> (i32) : i32 {{
              scf.for %j = %from to %n step %c16 : i32 {{
                %at = tt.addptr %p, %j : !tt.ptr<f32>, i32
                %x = tt.load %at : !tt.ptr<f32>
              }}
              %next = arith.addi %from, %c1 : i32
              scf.yield %next : i32
            }}\n{NOISE}""",
            "loop counter",
            False,
        ),
    ],
    ids=["remainder", "in a branch", "in a callee", "overflow", "loop"],
)
def test_a_reduced_test_is_small_and_refuted_for_the_same_cause(
    tmp_path, body, kind, overflow_only
):
    tests = analysed(body, HELPER * ("helper" in body), reduce=str(tmp_path)).reduced
    (test,) = (each for each in tests if each.kind == kind)
    text = Path(test.file).read_text()
    assert text.startswith("// RUN: triton-opt %s -test-print-alignment")
    assert ("// Witness: " in text, "muli" in text, test.ops <= 10) == (True, False, True)
    remark = text[: text.index("expected-remark")].count("\n") + 1
    (claim,) = (c for c in kernel_in(axis(test.file, "--json"))["axis"] if c["line"] == remark + 1)
    assert (claim["verdict"], claim["overflow_only"]) == ("refuted", overflow_only)
    assert claim["cause"]["kind"] == kind


def test_a_claim_of_the_user_keeps_all_that_it_depends_on(tmp_path):
    body = f"{NOISE}\n%u = arith.muli %k, %c4 : i32\n%v = arith.addi %u, %n : i32"
    result = analysed(body, value="%v", claim='{"divisibility": 8}', reduce=str(tmp_path))
    text = Path(result.reduced[0].file).read_text()
    assert re.findall(r"= (\w+\.\w+)", text.partition("{\n    ")[2]) == [
        "arith.constant",
        "arith.muli",
        "arith.addi",
    ]
    assert "divisibility = [8]" in text


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("body", [REMAINDER, f"%v = arith.addi %ks, %lanes : {T}"])
def test_each_file_is_named_whole_under_its_kernel(tmp_path, body, count):
    first = saved(tmp_path, f"{body}\n{load('%v')}")
    (second := tmp_path / "other.ttir").write_text(first.read_text().replace("@f", "@g"))
    folder = tmp_path / ("[bold] a folder" * 9)
    printed = axis(*[first, second][:count], "--reduce", folder).stdout
    for name, part in zip("fg"[:count], printed.split("\n\n"), strict=False):
        files = [*folder.glob(f"{name}_*")]
        assert files and all(f"  {file}\n" in f"{part}\n" for file in files)


def test_a_sound_kernel_gives_no_file(tmp_path):
    result = axis(saved(tmp_path, load("%lanes")), "--reduce", tmp_path / "out", "--json")
    assert (kernel_in(result)["axis_reduced"], [*(tmp_path / "out").iterdir()]) == ([], [])


def test_a_folder_that_cannot_be_made_is_bad_input(tmp_path):
    path = saved(tmp_path, "")
    result = axis(path, "--reduce", path)
    assert (result.exit_code, "cannot make this folder" in result.stderr) == (2, True)
    assert axis(path, "--reduce", "").exit_code == 2


def test_a_finished_build_keeps_its_waits_and_its_race(tmp_path):
    source = CASES / "gram_2_stages"
    result = CliRunner().invoke(
        main, ["axis", "--no-triton", str(source), "--reduce", str(tmp_path)]
    )
    (path,) = tmp_path.iterdir()
    assert re.search(rf"fault .*overwritten.*\n +test  {re.escape(str(path))}\n", result.stdout)
    old, new = (source / "gram.ttgir").read_text(), path.read_text()
    assert (new.count("_wait "), "tt.addptr" in new) == (old.count("_wait "), False)
    run = re.search(r"RUN: ttsolve (.*) %s", new)[1].split()
    checked = CliRunner().invoke(main, [*run, "--no-triton", str(path)])
    assert (checked.exit_code, "overwritten" in checked.stdout) == (1, True)


@pytest.mark.parametrize(
    ("remark", "verdict"),
    [
        ("contiguity = [16], divisibility = [16], constancy = [1]", "proved"),
        ("contiguity = [16], divisibility = [32], constancy = [1]", "refuted"),
        ("divisibility = [16]", "proved"),
        ("constancy = [2]", "refuted"),
        ("constant_value = 3", "refuted"),
    ],
)
@pytest.mark.parametrize(
    "layout",
    [
        "// expected-remark @below {{CLAIM}}\n// more\nOP",
        "// expected-remark@+1 {{CLAIM}}\r\nOP",
        "OP // expected-remark {{CLAIM}}",
        "OP\n// expected-remark @above {{CLAIM}}",
    ],
)
def test_a_remark_is_a_claim(remark, verdict, layout):
    body = layout.replace("CLAIM", remark).replace("OP", f"%v = arith.addi %ns, %lanes : {T}")
    result = analysed(body)
    assert {claim.value: claim.verdict for claim in result.claims}["%v"] == verdict
    assert result.claimed_by == "rules 3.9 and expected-remark lines"


def test_a_lone_remark_finds_its_result_and_one_on_a_struct_is_no_claim(tmp_path):
    body = f"""// expected-remark @below {{{{divisibility = [16], constant_value = 16}}}}
        %r:2 = scf.if %flag -> (i32, i32) {{ scf.yield %c0, %c16 : i32, i32 }}
          else {{ scf.yield %c1, %c16 : i32, i32 }}
        // expected-remark @below {{{{contiguity = [16, 32]}}}}
        %s = builtin.unrealized_conversion_cast %run : {T} to !llvm.struct<(i32, i32)>"""
    claims = kernel_in(result := axis(saved(tmp_path, body), "--json"))["axis"]
    assert (result.exit_code, {claim["verdict"] for claim in claims}) == (0, {"proved"})


def test_claims_on_a_tensor_argument_with_runs_are_decided(tmp_path):
    wide, hints = "tensor<64xi32>", "tt.contiguity = 32 : i32, tt.divisibility = 4 : i32"
    (path := tmp_path / "k.mlir").write_text(
        f"""tt.func @f(%a: {wide} {{{hints}}}) {{
          // expected-remark @below {{{{divisibility = [2]}}}}
          %v = arith.addi %a, %a : {wide}
          tt.return }}"""
    )
    assert [claim["verdict"] for claim in kernel_in(axis(path, "--json"))["axis"]] == ["proved"]


@pytest.mark.parametrize(
    "claim", ["divisibility = [3]", "contiguity = [4096]", f"constant_value = {2**32}"]
)
def test_a_remark_that_would_be_cut_to_a_true_one_is_bad_input(tmp_path, claim):
    result = axis(saved(tmp_path, f"// expected-remark @below {{{{{claim}}}}}\n{QUOTIENT}"))
    assert (result.exit_code, f"k.ttir:13: the {claim.split()[0]}" in result.stderr) == (2, True)


def test_a_remark_of_the_wrong_rank_is_bad_input(tmp_path):
    body = f"// expected-remark @below {{{{constancy = [1, 1]}}}}\n{QUOTIENT}"
    result = axis(saved(tmp_path, body))
    assert (result.exit_code, "k.ttir:13: the constancy" in result.stderr) == (2, True)


WIDE = """%all = tt.make_range {start = 0 : i32, end = 512 : i32} : tensor<512xi32>
    %mask = arith.constant dense<MASK> : tensor<512xi32>
    %v = arith.andi %all, %mask : tensor<512xi32>
    %base = tt.splat %p : !tt.ptr<f32> -> tensor<512x!tt.ptr<f32>>
    %at = tt.addptr %base, %v : tensor<512x!tt.ptr<f32>>, tensor<512xi32>
    %x = tt.load %at : tensor<512x!tt.ptr<f32>>"""


@pytest.mark.parametrize(
    ("mask", "effect", "code"),
    [("511", "widens", 0), ("63", "widens", 1), ("1", "breaks", 1), ("62", "breaks", 1)],
)
def test_a_rule_is_tried_on_kernels(tmp_path, mask, effect, code):
    rule = tmp_path / "rule.py"
    rule.write_text("RULES = {'arith.andi': lambda op, left, right: print(op) or left}")
    result = axis(saved(tmp_path, WIDE.replace("MASK", mask)), "--rule", rule, "--strict", "--json")
    (found,) = kernel_in(result)["axis_rule_effects"]
    assert (found["effect"], found["width"], found["proposed_width"]) == (effect, 1, 4)
    assert (result.exit_code, bool(found["witness"])) == (code, effect == "breaks")


def test_a_rule_that_is_false_fails_though_no_width_changes(tmp_path):
    rule = tmp_path / "rule.py"
    rule.write_text(
        "from ttsolve import AxisInfo\n"
        "RULES = dict.fromkeys(['arith.andi', 'and'], lambda *_: AxisInfo((1,), (1,), (2,)))"
    )
    result = axis(saved(tmp_path, WIDE.replace("MASK", "63")), "--rule", rule, "--strict")
    assert (result.exit_code, "0 broken" in result.stdout) == (1, True)
    assert "the rule for and was not used" in result.stdout


def test_a_witness_keeps_only_the_low_bits_that_matter():
    body = f"""%r = scf.while (%m = %n) : (i32) -> i32 {{
          %more = arith.cmpi slt, %m, %k : i32
          scf.condition(%more) %m : i32
        }} do {{ ^bb0(%m: i32):
          %all = tt.make_range {{start = 0 : i32, end = 1024 : i32}} : {(wide := "tensor<1024xi32>")}
          %ms = tt.splat %m : i32 -> {wide}
          %sum = arith.addi %ms, %all : {wide}
          %size = arith.constant dense<64> : {wide}
          %v = arith.remsi %sum, %size : {wide}
          %next = arith.addi %m, %c16 : i32
          scf.yield %next : i32
        }}"""
    (claim,) = analysed(body).faults
    assert max(map(abs, claim.fault.witness.args.values())) <= 4096


@pytest.mark.parametrize(
    ("join", "code", "told"),
    [
        ("lambda a, b: a", 1, "1 broken"),
        ("lambda a, b: AxisInfo((1,), (a.divisibility[0] * 2,), (1,))", 2, "never settles"),
        ("lambda a, b: AxisInfo((1,), (3,), (1,))", 2, "powers of two"),
        ("lambda a, b: None", 2, "must give an AxisInfo"),
    ],
)
def test_a_join_is_tried_on_kernels(tmp_path, join, code, told):
    body = WIDE.replace("MASK", "1").split("%at =")[0] + (
        """scf.for %i = %c0 to %k step %c1 iter_args(%o = %all) -> (tensor<512xi32>) : i32 {
          %at = tt.addptr %base, %o : tensor<512x!tt.ptr<f32>>, tensor<512xi32>
          %x = tt.load %at : tensor<512x!tt.ptr<f32>>
          %next = arith.addi %o, %mask : tensor<512xi32>
          scf.yield %next : tensor<512xi32>
        }"""
    )
    (tmp_path / "rule.py").write_text(f"from ttsolve import AxisInfo\nJOIN = {join}")
    result = axis(saved(tmp_path, body), "--rule", tmp_path / "rule.py", "--strict")
    assert (result.exit_code, told in result.output) == (code, True)
    assert code == 2 or "scf.if" in axis("--rule", tmp_path / "rule.py").stdout

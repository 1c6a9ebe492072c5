"""The ways in which a false claim could come out as proved."""

import json

import pytest
from axis_ir import NONNEGATIVE, QUOTIENT, P, T, analysed, load, on_v
from click.testing import CliRunner

from ttsolve.cli import main
from ttsolve.compiler.installed import triton_version
from ttsolve.solver.axis import trials
from ttsolve.solver.axis.facts import Fact
from ttsolve.solver.axis.smt import NoModel
from ttsolve.solver.status import CheckFailed

TWO = "%c2 = arith.constant 2 : i32"


def counting_while(body):
    return f"""{TWO}
        %e = scf.while (%i = %c0) : (i32) -> i32 {{
          %t = arith.cmpi slt, %i, %k : i32
          scf.condition(%t) %i : i32
        }} do {{
        ^bb0(%j: i32):
          {body}
          %next = arith.addi %j, %c1 : i32
          scf.yield %next : i32
        }}"""


def test_that_a_loop_ends_proves_no_invariant():
    result = on_v(counting_while("%v = arith.divui %j, %c2 : i32"), divisibility=[1024])
    assert (result.verdict, result.fault.witness.args) == ("refuted", {"%k": 3})
    assert result.strongest.divisibility == (1,)


def test_a_fault_beyond_the_unrolled_iterations_is_not_proved_away():
    body = "%late = arith.constant 1000 : i32\n%v = arith.divui %j, %late : i32"
    result = analysed(counting_while(body), value="%v", claim='{"divisibility": 2}', time_limit=0.1)
    assert result.claims[0].verdict == "unknown"


def test_a_true_invariant_of_a_while_loop_is_proved():
    assert (
        on_v(counting_while("%v = arith.muli %j, %c4 : i32"), divisibility=[4]).verdict == "proved"
    )


@pytest.mark.parametrize(
    "premise",
    [
        "%q = arith.divui %c1, %e : i32",
        "%some = arith.cmpi ne, %e, %c0 : i32\nllvm.intr.assume %some : i1",
    ],
)
def test_a_premise_after_a_loop_proves_no_invariant(premise):
    body = f"""{TWO}
        %e = scf.for %i = %c0 to %k step %c1 iter_args(%sum = %c0) -> (i32) : i32 {{
          %v = arith.divui %sum, %c4 : i32
          %next = arith.addi %sum, %i : i32
          scf.yield %next : i32
        }}
        {premise}"""
    result = on_v(body, divisibility=[1024])
    assert (result.verdict, result.fault.witness.args) == ("refuted", {"%k": 5})


@pytest.mark.skipif(not triton_version(), reason="needs Triton")
def test_the_gate_fails_on_a_false_claim_in_a_while_loop(tmp_path):
    from axis_kernels import build, ring_while

    built = build(ring_while, x="*fp32", y="*fp32", n="i32")
    (tmp_path / "k.ttgir").write_text(built.asm["ttgir"])
    result = CliRunner().invoke(main, ["check", "--strict", str(tmp_path / "k.ttgir")])
    assert (result.exit_code, "signed remainder" in result.stdout) == (1, True)


@pytest.mark.parametrize(
    "call",
    [
        'tt.elementwise_inline_asm "atom.global.add.u32 $0, [$1], 1;" {constraints = "=r,l", '
        "packed_element = 1 : i32, pure = PURE} %q : !tt.ptr<i32> -> i32",
        'tt.extern_elementwise %q {libname = "", libpath = "", pure = PURE, symbol = "bump"} '
        ": (!tt.ptr<i32>) -> i32",
    ],
)
@pytest.mark.parametrize(("pure", "verdict"), [("false", "refuted"), ("true", "proved")])
def test_an_impure_call_writes_memory(call, pure, verdict):
    body = f"""%q = tt.bitcast %p : !tt.ptr<f32> -> !tt.ptr<i32>
        %a = tt.load %q : !tt.ptr<i32>
        %o = {call.replace("PURE", pure)}
        %b = tt.load %q : !tt.ptr<i32>
        %v = arith.subi %a, %b : i32"""
    assert on_v(body, divisibility=[4]).verdict == verdict


@pytest.mark.parametrize(
    ("spelling", "verdict"),
    [
        ("", "proved"),
        ("{isVolatile = true}", "refuted"),
        ("cacheModifier = cv", "refuted"),
        ("{cache = 7 : i32}", "refuted"),
        ("{cachePolicy = #tt.cache_policy<cache_modifier = cv>}", "refuted"),
    ],
)
def test_polling_brings_the_writes_of_other_blocks_into_view(spelling, verdict):
    body = f"""%q = tt.bitcast %p : !tt.ptr<f32> -> !tt.ptr<i32>
        %lock = tt.addptr %q, %c16 : !tt.ptr<i32>, i32
        %a = tt.load %q : !tt.ptr<i32>
        %ready = tt.load %lock {spelling} : !tt.ptr<i32>
        %b = tt.load %q : !tt.ptr<i32>
        %v = arith.subi %a, %b : i32"""
    assert on_v(body, divisibility=[4]).verdict == verdict


@pytest.mark.parametrize(("combine", "verdict"), [("addi", "proved"), ("subi", "unknown")])
def test_a_reduction_is_not_taken_to_have_an_order(combine, verdict):
    """From the left, 0 - 1 - 2 ... - 15 is -120. Another order gives another number."""
    body = f"""%v = "tt.reduce"(%lanes) <{{axis = 0 : i32}}> ({{
        ^bb0(%a: i32, %b: i32):
          %c = arith.{combine} %a, %b : i32
          tt.reduce.return %c : i32
        }}) : ({T}) -> i32"""
    assert on_v(body, divisibility=[8]).verdict == verdict


@pytest.mark.parametrize("opening", ["scf.for %i = %c0 to %k step %c1 : i32", "scf.if %some"])
def test_a_contradiction_is_found_in_code_that_holds_no_claim(opening):
    """Only runs that skip it would be left, and in those the maximum is 0."""
    body = f"""%some = arith.cmpi sgt, %k, %c0 : i32
        {opening} {{
          %never = arith.cmpi slt, %k, %c0 : i32
          llvm.intr.assume %never : i1
        }}
        %v = arith.maxsi %k, %c0 : i32"""
    result = analysed(body, value="%v", claim='{"divisibility": 16}')
    assert [note.kind for note in result.premises] == ["contradiction"]
    assert result.claims[0].verdict == "unknown"


@pytest.mark.parametrize(("name", "value"), [("v", "%v_0"), ("%v", "%v")])
def test_a_python_name_means_what_is_assigned_and_not_its_first_part(name, value):
    body = """%v = arith.muli %k, %c16 : i32 loc("v"("k.py":3:4))
        %v_0 = arith.addi %v, %c1 : i32 loc("v"("k.py":3:9))"""
    assert [claim.value for claim in analysed(body, value=name).claims] == [value]


@pytest.mark.parametrize(("kind", "verdict"), [("unsigned", "refuted"), ("", "proved")])
def test_an_unsigned_loop_passes_the_largest_signed_number(kind, verdict):
    body = f"""%start = arith.constant 0 : i8
        %stop = arith.constant -8 : i8
        %seven = arith.constant 7 : i8
        scf.for {kind} %i = %start to %stop step %seven : i8 {{
          %v = arith.shrui %i, %seven : i8
        }}"""
    assert on_v(body, divisibility=[2]).verdict == verdict


@pytest.mark.parametrize(("otherwise", "verdict"), [("%c1", "refuted"), ("%c16", "proved")])
def test_poison_that_is_discarded_rules_out_no_input(otherwise, verdict):
    body = f"""%c32 = arith.constant 32 : i32
        %ok = arith.cmpi ult, %k, %c32 : i32
        %shifted = arith.shli %c16, %k : i32
        %v = arith.select %ok, %shifted, {otherwise} : i32"""
    assert on_v(body, divisibility=[16]).verdict == verdict


@pytest.mark.parametrize(("use", "verdict"), [("", "refuted"), ("scf.if %odd { }", "proved")])
def test_poison_rules_a_run_out_only_where_it_is_undefined_behaviour(use, verdict):
    body = f"""%shifted = arith.shli %c1, %k : i32
        %odd = arith.trunci %shifted : i32 to i1
        {use}
        %v = arith.shrui %k, %c16 : i32"""
    assert on_v(body, divisibility=[2]).verdict == verdict


def test_a_hint_that_nothing_keeps_gives_no_proof_and_no_advice():
    """As `tl.multiple_of(pointers, [16, 16])` does, it calls each pointer of a row aligned."""
    row, tile = "tensor<1x16xi32>", "tensor<64x16xi32>"
    pointers = tile.replace("i32", "!tt.ptr<f32>")
    body = f"""%row = tt.expand_dims %lanes {{axis = 0 : i32}} : {T} -> {row}
        %rows = tt.broadcast %row : {row} -> {tile}
        %base = tt.splat %p : !tt.ptr<f32> -> {pointers}
        %shift = tt.splat %k : i32 -> {tile}
        %from = tt.addptr %base, %shift : {pointers}, {tile}
        scf.for %i = %c0 to %n step %c16 : i32 {{
          %at = tt.addptr %from, %rows {{tt.divisibility = dense<16> : tensor<2xi32>}}
            : {pointers}, {tile}
          %x = tt.load %at : {pointers}
          %y = tt.load %from : {pointers}
        }}"""
    result = analysed(body, strongest=True)
    assert {claim.value: claim.verdict for claim in result.claims}["%at"] == "unknown"
    assert not result.widenings
    assert not any(claim.strongest for claim in result.claims)
    (note,) = result.premises
    assert note.kind == "contradiction"
    assert "divisibility 16 along axis 0" in note.message


def test_premises_that_may_contradict_each_other_are_called_undecided(monkeypatch):
    rare = "%big = arith.constant 4800 : i32\n%is = arith.cmpi eq, %n, %big : i32"
    body = f"{rare}\nllvm.intr.assume %is : i1\n{load('%run')}"
    assert analysed(body).claims[0].verdict == "proved"
    monkeypatch.setattr(trials, "_solution", lambda *_: NoModel.UNDECIDED)
    result = analysed(body)
    assert (result.claims[0].verdict, result.premises[0].kind) == ("unknown", "undecided")


def test_no_remedy_contradicts_the_kernel():
    negative = NONNEGATIVE.replace("sge", "slt")
    fault = on_v(f"{negative}\n{QUOTIENT}").fault
    assert fault.witness.args == {"%n": -16}
    assert not fault.remedy


def test_a_proof_that_a_run_breaks_is_an_internal_error(monkeypatch):
    monkeypatch.setattr(Fact, "implies", lambda *_: True)
    with pytest.raises(CheckFailed, match="was proved, but a run of the interpreter breaks it"):
        analysed(f"%v = tt.addptr %ps, %run : {P}, {T}", value="%v", claim='{"constancy": 2}')


MASK_RULE = """
from ttsolve import Axis, AxisInfo

def masked(op, left, right):
    mask, (axis,) = right.constant or 0, left.axes
    run = min(axis.contiguity, axis.divisibility, LIMIT) if mask >= 31 and mask & mask + 1 == 0 else 1
    return AxisInfo.from_axes([Axis(run, run)])

RULES = {"arith.andi": masked}
"""


@pytest.mark.parametrize(
    ("limit", "verdict", "code"), [("2**30", "unsound", 1), ("mask + 1", "sound", 0)]
)
def test_the_audit_reaches_large_constants_and_states_its_bounds(tmp_path, limit, verdict, code):
    (tmp_path / "rule.py").write_text(MASK_RULE.replace("LIMIT", limit))
    arguments = ["axis", "--rule", str(tmp_path / "rule.py"), "--strict", "--json"]
    result = CliRunner().invoke(main, arguments)
    (audit,) = json.loads(result.stdout)["audit"]
    assert (audit["verdict"], result.exit_code) == (verdict, code)
    assert "16384" in audit["bounds"][-1]

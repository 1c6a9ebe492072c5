"""Whole functions: verdicts, witnesses, causes, remedies and hints."""

import pickle
from collections import defaultdict

import pytest
import z3
from axis_ir import NONNEGATIVE, QUOTIENT, P, T, analysed, figures, load, on_v

from ttsolve.solver.axis import interpreter, smt
from ttsolve.solver.status import CheckFailed


def test_a_masked_block_is_proved():
    result = analysed(f"%m = arith.cmpi slt, %run, %ns : {T}\n" + load("%run", ", %m"))
    assert [(c.value, c.verdict) for c in result.claims] == [("%m", "proved"), ("%at", "proved")]
    assert pickle.loads(pickle.dumps(result)) == result


def test_a_negative_run_refutes_signed_division():
    result = on_v(QUOTIENT)
    assert (result.verdict, result.overflow_only) == ("refuted", False)
    assert result.fault.witness.args == {"%n": -16}
    assert result.fault.witness.values[:5] == (-4, -3, -3, -3, -3)
    assert (result.fault.remedy, result.fault.trigger) == (
        ("tl.assume(%n >= 0)",),
        "negative input",
    )


@pytest.mark.parametrize("body", [f"{NONNEGATIVE}\n{QUOTIENT}", f"{QUOTIENT}\n{NONNEGATIVE}"])
def test_an_assumption_holds_for_the_whole_run(body):
    assert on_v(body).verdict == "proved"


def test_an_assumption_in_a_branch_holds_only_there():
    result = on_v(f"scf.if %flag {{ {NONNEGATIVE} }}\n{QUOTIENT}")
    assert result.fault.witness.args == {"%n": -16, "%flag": 0}


def test_the_first_wrong_op_is_blamed_and_the_access_named():
    body = f"%r = arith.remsi %run, %fours : {T}\n%o = arith.addi %r, %ns : {T}\n" + load("%o")
    (result,) = analysed(body).faults
    assert (result.value, result.fault.cause.value) == ("%at", "%r")
    assert (result.fault.cause.kind, result.fault.effect) == ("signed remainder", "access")


def test_false_constancy_of_a_stored_value_is_found():
    store = f"%at = tt.addptr %ps, %lanes : {P}, {T}\ntt.store %at, %f : {P}"
    (result,) = analysed(
        f"{QUOTIENT}\n%f = arith.sitofp %v : {T} to tensor<16xf32>\n{store}"
    ).faults
    assert (result.value, result.fault.effect, result.uses[0].op) == ("%v", "values", "tt.store")


@pytest.mark.parametrize(("flag", "verdict"), [("", "refuted"), ("overflow<nsw>", "proved")])
def test_overflow_is_kept_apart(flag, verdict):
    result = analysed(f"%o = arith.addi %ks, %lanes {flag} : {T}\n" + load("%o"))
    assert (result.claims[0].verdict, result.claims[0].overflow_only) == (verdict, not flag)
    assert not result.faults


def test_a_drifting_loop_start_is_found():
    result = on_v(f"""
        %e = scf.for %j = %c0 to %c4 step %c1 iter_args(%from = %c0) -> (i32) : i32 {{
          scf.for %i = %from to %n step %c16 : i32 {{
            %v = tt.splat %i : i32 -> {T}
          }}
          %next = arith.addi %from, %c1 : i32
          scf.yield %next : i32
        }}""")
    assert (figures(result.claim), figures(result.strongest)) == ((1, 16, 16), (1, 1, 16))
    assert result.fault.cause.kind == "loop counter"


def carrying(update, stop="%k", start="%run"):
    return f"""
        %e = scf.for %i = %c0 to {stop} step %c1 iter_args(%v = {start}) -> ({T}) : i32 {{
          {update}
          scf.yield %next : {T}
        }}"""


def test_induction_finds_an_invariant_that_no_rule_gives():
    doubled = f"%a = arith.andi %v, %fours : {T}\n%next = arith.xori %v, %a : {T}"
    result = on_v(carrying(doubled, start="%ns"), divisibility=[16])
    assert (result.verdict, figures(result.strongest)) == ("proved", (1, 16, 16))


def test_a_failed_induction_is_not_a_refutation():
    halved = f"%ones = arith.constant dense<1> : {T}\n%next = arith.shrui %v, %ones : {T}"
    assert on_v(carrying(halved, "%c4", "%ns"), divisibility=[2]).verdict == "proved"
    late = on_v(carrying(halved, "%k", "%ns"), divisibility=[2])
    assert (late.verdict, late.fault.witness.args["%k"]) == ("refuted", 5)


def test_a_fault_after_millions_of_iterations_has_a_witness():
    body = carrying(
        f"%next = arith.addi %w, %fours : {T}\n%v = arith.extsi %w : {T} to tensor<16xi64>",
        start="%lanes",
    )
    result = on_v(body.replace("%v = %lanes", "%w = %lanes"))
    assert result.overflow_only
    assert result.fault.witness.args["%k"] > 2**28


def test_branches_as_lowered_control_flow_agree_with_loops():
    result = on_v(
        f"""
        cf.br ^head(%c0, %run : i32, {T})
        ^head(%i: i32, %v: {T}):
        %more = arith.cmpi slt, %i, %k : i32
        cf.cond_br %more, ^body, ^end
        ^body:
        %next = arith.addi %v, %fours : {T}
        %j = arith.addi %i, %c1 : i32
        cf.br ^head(%j, %next : i32, {T})
        ^end:""",
        contiguity=[16],
        divisibility=[8],
    )
    assert (result.verdict, figures(result.strongest)) == ("refuted", (16, 4, 1))


def test_a_callee_is_judged_at_each_call():
    helper = f"tt.func private @g(%s: i32) {{ %v = tt.splat %s : i32 -> {T}\ntt.return }}"
    first = "tt.call @g(%n) : (i32) -> ()\n"
    assert figures(on_v(first, helper).strongest) == (1, 16, 16)
    assert figures(on_v(first + "tt.call @g(%c4) : (i32) -> ()", helper).strongest) == (1, 4, 16)


def test_a_public_function_gets_what_its_callers_pass():
    caller = """tt.func private @g(%q: !tt.ptr<f32>, %b: i1) {
        %m = arith.constant 32 : i32
        tt.call @f(%q, %m, %m, %b) : (!tt.ptr<f32>, i32, i32, i1) -> ()
        tt.return }"""
    result = on_v(f"%v = arith.addi %ks, %lanes : {T}", caller)
    assert (result.verdict, figures(result.claim)) == ("proved", (16, 16, 1))


@pytest.mark.parametrize(("rules", "verdict"), [("3.6", "refuted"), ("3.9", "proved")])
def test_a_masked_load_gives_other(rules, verdict):
    ints = P.replace("f32", "i32")
    body = f"""%q = tt.bitcast %ps : {P} -> {ints}
        %m = tt.splat %flag : i1 -> tensor<16xi1>
        %v = tt.load %q, %m, %lanes : {ints}"""
    assert on_v(body, rules=rules).verdict == verdict
    for use, effect in (("", "none"), (f"%w = arith.addi %v, %fours : {T}", "values")):
        found = analysed(f"{body}\n{use}", rules=rules).faults
        assert [each.fault.effect for each in found] == [effect] * (verdict == "refuted")


PAIRS = "tensor<16x2xi32>"
RESHAPED = f"""%t = tt.join %run, %run : {T} -> {PAIRS}
    %v = tt.reshape %t : {PAIRS} -> tensor<32xi32>"""
SPLIT = f"%t = tt.join %ks, %run : {T} -> {PAIRS}\n%u, %v = tt.split %t : {PAIRS} -> {T}"
GATHERED = f"""%i = arith.remui %lanes, %fours : {T}
    %v = tt.gather %run[%i] {{axis = 0 : i32}} : ({T}, {T}) -> {T}"""


def summed(op, operand, result):
    return f"""%v = "{op}"({operand}) <{{axis = 0 : i32}}> ({{
        ^bb0(%a: i32, %b: i32):
          %s = arith.addi %a, %b : i32
          {op}.return %s : i32
        }}) : ({T}) -> {result}"""


@pytest.mark.parametrize(
    ("body", "strongest"),
    [
        (RESHAPED, (1, 1, 2)),
        (SPLIT, (16, 16, 1)),
        (GATHERED, (4, 16, 1)),
        (summed("tt.scan", "%fours", T), (1, 4, 1)),
        (summed("tt.reduce", "%run", "i32"), (1, 8, 1)),
        (f"%u = ub.poison : {T}\n%v = arith.select %flag, %u, %run : i1, {T}", (16, 16, 1)),
    ],
)
def test_ops_that_have_no_rule_have_a_meaning(body, strongest):
    result = on_v(body)
    assert (figures(result.strongest), result.strongest_is_exact) == (strongest, True)


def test_an_unknown_op_never_gives_a_refutation():
    result = on_v(f'%v = "my.op"(%run) : ({T}) -> {T}', constancy=[2])
    assert result.verdict == "unknown"
    assert "my.op" in result.reason


def test_a_contradiction_proves_nothing():
    negative = "%no = arith.cmpi slt, %n, %c0 : i32\nllvm.intr.assume %no : i1"
    between = "%d = arith.divsi %n, %k : i32\nscf.if %flag { }"
    result = analysed("\n".join([load("%run"), between, NONNEGATIVE, negative]))
    assert [claim.verdict for claim in result.claims] == ["unknown"]
    assert [(note.kind, len(note.sources)) for note in result.premises] == [("contradiction", 2)]


@pytest.mark.parametrize(("start", "notes"), [("%ks", ["unfounded"]), ("%ns", [])])
def test_a_hint_is_assumed_and_doubted(start, notes):
    hint = "{tt.divisibility = dense<16> : tensor<1xi32>}"
    result = analysed(f"%o = arith.addi {start}, %lanes {hint} : {T}\n" + load("%o"))
    assert result.claims[0].verdict == "proved"
    assert [note.kind for note in result.premises] == notes


def test_a_missed_width_comes_with_its_hint():
    ints, pointers = T.replace("16", "1024"), P.replace("16", "1024")
    body = f"""%all = tt.make_range {{start = 0 : i32, end = 1024 : i32}} : {ints}
        %low = arith.constant dense<63> : {ints}
        %o = arith.andi %all, %low : {ints}
        %qs = tt.splat %p : !tt.ptr<f32> -> {pointers}
        %at = tt.addptr %qs, %o : {pointers}, {ints}
        %x = tt.load %at : {pointers}"""
    (found,) = analysed(body, strongest=True).widenings
    assert (found.width, found.possible) == (1, 4)
    assert found.hints == ("%at = tl.max_contiguous(tl.multiple_of(%at, 16), 4)",)


def test_running_out_of_time_is_not_a_proof():
    body = f"{NONNEGATIVE}\n{QUOTIENT}"
    assert analysed(body, value="%v", time_limit=1e-9).claims[0].verdict == "unknown"


def test_a_long_chain_needs_no_deep_recursion():
    chain = "\n".join(f"%s{n + 1} = arith.addi %s{n}, %ns : {T}" for n in range(1200))
    body = f"%s0 = arith.addi %ks, %lanes : {T}\n{chain}\n" + load("%s1200")
    assert analysed(body).claims[0].overflow_only


def test_a_witness_that_does_not_replay_is_a_bug(monkeypatch):
    monkeypatch.setattr(interpreter, "replay", lambda *_: None)
    with pytest.raises(CheckFailed):
        on_v(QUOTIENT)


def test_a_wrong_model_is_a_bug(monkeypatch):
    monkeypatch.setattr(smt, "solve", lambda *_, **__: defaultdict(int))
    with pytest.raises(CheckFailed):
        on_v(f"%v = arith.andi %run, %fours : {T}", constancy=[4])


@pytest.mark.parametrize(("before", "answer"), [("", z3.sat), (NONNEGATIVE, z3.unsat)])
def test_exported_queries_stand_alone(tmp_path, before, answer):
    analysed(f"{before}\n{QUOTIENT}", value="%v", smtlib=str(tmp_path / "out"))
    (script,) = (tmp_path / "out").iterdir()
    solver = z3.Solver()
    solver.from_file(str(script))
    assert solver.check() == answer

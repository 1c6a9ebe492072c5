"""The least facts about arguments that widen an access in a loop."""

import itertools

import pytest

from ttsolve.analyses import widening
from ttsolve.analyses.axis import analyze_axis
from ttsolve.heuristics.axis import infer_axis_info
from ttsolve.inputs.kernel import kernels_of
from ttsolve.ir.text.parser import parse_module
from ttsolve.options import Options
from ttsolve.solver.axis.accesses import accesses_of
from ttsolve.solver.axis.needs import specialised
from ttsolve.solver.axis.widening import ArgumentFact, vector_of

T, P = "tensor<512xi32>", "tensor<512x!tt.ptr<f32>>"
OPTIONS = Options(use_triton=False, deterministic=True, rules="3.9")
FOR = "scf.for %i = %c0 to %n step %c1 : i32 {\nBODY\n}"
BRANCHES = "cf.br ^again\n^again:\nBODY\ncf.cond_br %flag, ^again, ^end\n^end:"


def kernel(offsets, mask="", loop=FOR, pointer="{tt.divisibility = 16 : i32}"):
    """`offsets` is a chain of ops on the lanes, such as "muli a, addi b"."""
    lines = ["%v0 = arith.addi %lanes, %zeros : " + T]
    for at, (op, operand) in enumerate(map(str.split, offsets.split(", "))):
        lines.append(f"%v{at + 1} = arith.{op} %v{at}, %{operand}s : {T}")
    lines.append(f"%at = tt.addptr %ps, %v{len(lines) - 1} : {P}, {T}")
    lines += [f"%m = arith.cmpi slt, %lanes, %{mask}s : {T}"] * bool(mask)
    lines.append(f"%x = tt.load %at{', %m' * bool(mask)} : {P}")
    splats = "\n".join(f"%{name}s = tt.splat %{name} : i32 -> {T}" for name in (*"abc", "half"))
    return f"""module {{ tt.func public @f(
        %p: !tt.ptr<f32> {pointer}, %a: i32, %b: i32, %c: i32, %n: i32, %flag: i1) {{
      %c0 = arith.constant 0 : i32
      %c1 = arith.constant 1 : i32
      %half = arith.shrsi %c, %c1 : i32
      %zeros = arith.constant dense<0> : {T}
      %lanes = tt.make_range {{start = 0 : i32, end = 512 : i32}} : {T}
      %ps = tt.splat %p : !tt.ptr<f32> -> {P}
      {splats}
      {loop.replace("BODY", chr(10).join(lines))}
      tt.return }} }}"""


def analysed(text):
    return analyze_axis(kernels_of(parse_module(text), OPTIONS)[0], OPTIONS)


def spelt(needs):
    return ", ".join(f"{n.argument}{'=1' if n.equals else f':{n.multiple_of}'}" for n in needs)


@pytest.mark.parametrize(
    ("text", "needs"),
    [
        (kernel("muli a"), "%a=1"),
        (kernel("muli a", loop=BRANCHES), "%a=1"),
        (kernel("muli a, muli b"), "%a=1, %b=1"),
        (kernel("muli a, addi b", mask="c"), "%a=1, %b:4, %c:4"),
        (kernel("addi half"), "%c:8"),
        (kernel("addi a", pointer=""), "%p:16, %a:4"),
    ],
)
def test_the_least_needs(text, needs):
    (found,) = analysed(text).widenings
    assert (spelt(found.needs), found.width, found.possible) == (needs, 1, 4)
    assert not (found.provided or found.barring_overflow or found.confirmed_by)


@pytest.mark.parametrize("offsets", ["addi a, muli b", "addi a, addi half", "muli a, addi a"])
def test_against_every_choice_of_facts(offsets):
    module = parse_module(kernel(offsets, mask="b"))

    def width(needs):
        copy, function, _ = specialised(module, module.functions[0], needs)
        return vector_of(accesses_of(function)[0], infer_axis_info(copy, "3.9").of, 4).width

    def choices(position):
        multiples = ([ArgumentFact("", position, multiple_of=n)] for n in (2, 4, 8))
        return [[], [ArgumentFact("", position, equals=1)], *multiples]

    best = max(width([*a, *b, *c]) for a, b, c in itertools.product(*map(choices, (1, 2, 3))))
    needs = widening.needed_facts(kernel(offsets, mask="b"), options=OPTIONS)
    assert width(needs) == best
    for need in needs:
        weaker = [need._replace(multiple_of=need.multiple_of // 2)] if need.multiple_of else []
        assert width([*(other for other in needs if other is not need), *weaker]) < best


@pytest.mark.parametrize(
    ("launch", "needs"),
    [
        ({1: 1, 2: 48, 3: 20}, "%a=1, %b:4, %c:4"),
        ({1: 1, 2: 48, 3: 6}, "%a=1, %b:2, %c:2"),
        ({1: 1, 2: 48, 3: 7}, ""),
        ({1: 2, 2: 48, 3: 48}, ""),
    ],
)
def test_only_what_is_true_of_a_launch(launch, needs):
    found = widening.needed_facts(kernel("muli a, addi b", mask="c"), launch, options=OPTIONS)
    assert spelt(found) == needs
    assert all(need.holds_of(launch[need.position]) for need in found)


def test_a_width_that_rests_on_a_false_rule_says_so():
    text = kernel("addi a, remsi b")
    (found,) = analysed(text).widenings
    assert (spelt(found.needs), found.provided) == ("%a:4, %b:4", ("tl.assume(%a >= 0)",))
    assert not widening.needed_facts(text, options=OPTIONS)
    assert widening.needed_facts(text, options=OPTIONS, with_provisos=True) == found.needs


def test_needs_that_the_kernel_rules_out_are_no_advice():
    assumption = "%big = arith.cmpi sgt, %a, %c1 : i32\nllvm.intr.assume %big : i1\n"
    result = analysed(kernel("muli a", loop=assumption + FOR))
    assert not result.widenings
    assert "not proved" in result.notes[0]


@pytest.mark.parametrize("text", [kernel("addi zero"), kernel("muli a", loop="BODY")])
def test_nothing_is_searched_unless_a_loop_has_a_narrow_access(monkeypatch, text):
    monkeypatch.setattr(widening, "NeedSearch", None)
    assert not analysed(text).widenings

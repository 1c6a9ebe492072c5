"""Which arguments a kernel writes, read from the TTIR that the real front end makes."""

import pytest

from ttsolve.ir.analysis.addresses import effect_beyond_memory, uses_of_addresses
from ttsolve.ir.target import Target
from ttsolve.ir.text.parser import parse_modules

triton = pytest.importorskip("triton")
tl = pytest.importorskip("triton.language")
ttir_of = pytest.importorskip("ttsolve.compiler.frontend").ttir_of


def module_of(function):
    types = {"a": "*i32", "n": "i32", "b": "*i32", "c": "*i32"}
    return parse_modules(ttir_of(triton.jit(function), types, {}, Target.cuda(90), {})[0], "k")[0]


def swapped_in_a_loop(a, n, b, c):
    for _ in range(n):
        tl.store(b, tl.load(a))
        b, c = c, b


def out_of_a_while(a, n, b, c):
    while tl.load(a) > n:
        a += 1
        b += 1
    tl.store(b, 1)


def after_a_branch(a, n, b, c):
    if n > 0:
        tl.store(a, 0)
        b = c
    tl.store(b.to(tl.pointer_type(tl.float16)), 1.0)


@triton.jit(noinline=True)
def step(pointer):
    tl.store(pointer, 0)
    return pointer + 1


def in_a_callee(a, n, b, c):
    tl.store(a, tl.load(step(c)))


def by_a_descriptor(a, n, b, c):
    tl.make_tensor_descriptor(b, [n], [1], [16]).store([0], tl.load(c + tl.arange(0, 16)))


@pytest.mark.parametrize(
    ("function", "read", "written"),
    [
        (swapped_in_a_loop, "a", {"b": {"i32"}, "c": {"i32"}}),
        (out_of_a_while, "a", {"b": {"i32"}}),
        (after_a_branch, "", {"a": {"i32"}, "b": {"f16"}, "c": {"f16"}}),
        (in_a_callee, "c", {"a": {"i32"}, "c": {"i32"}}),
        (by_a_descriptor, "c", {"b": {"si32"}}),
    ],
)
def test_addresses_are_followed_to_the_arguments(function, read, written):
    module = module_of(function)
    uses = dict(zip("abc", uses_of_addresses(module, module.functions[0]), strict=True))
    assert "".join(name for name, use in uses.items() if use.read) == read
    assert {name: use.written for name, use in uses.items() if use.written} == written
    assert effect_beyond_memory(module) is None


def through_an_integer(a, n, b, c):
    pointer = tl.where(n > 0, a, (b.to(tl.int64) + n).to(tl.pointer_type(tl.int32)))
    tl.store(pointer, 1)


def test_one_unknown_source_makes_an_address_unknown():
    module = module_of(through_an_integer)
    assert uses_of_addresses(module, module.functions[0]) is None


def spins_on_a_load(a, n, b, c):
    flag = 0
    while flag == 0:
        flag = tl.load(a + n, cache_modifier=".cv")
    tl.store(b, flag)


def signals_a_peer(a, n, b, c):
    tl.atomic_xchg(a, 1, scope="sys")


def has_impure_assembly(a, n, b, c):
    tl.inline_asm_elementwise("mov.u32 $0, %clock;", "=r", [], tl.int32, False, 1)


@pytest.mark.parametrize(
    ("function", "effect"),
    [
        (spins_on_a_load, "another kernel"),
        (signals_a_peer, "another device"),
        (has_impure_assembly, "unknown effect"),
    ],
)
def test_effects_that_copies_do_not_contain(function, effect):
    assert effect in effect_beyond_memory(module_of(function))

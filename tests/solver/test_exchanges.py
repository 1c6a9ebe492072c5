"""The search for data that threads pass through global memory, against running every element."""

import random
from itertools import product
from typing import NamedTuple

from ttsolve.ir.text.parser import parse_module
from ttsolve.solver.warps.exchanges import unordered_access

TILE = 4
INDICES, POINTERS = f"tensor<{TILE}xi32>", f"tensor<{TILE}x!tt.ptr<i32>>"


class Access(NamedTuple):
    is_store: bool
    first_row: int
    start: int
    outer: int
    inner: int
    stride: int
    width: int


def random_nest(seed):
    """The trips of two loops, and a body in which `None` is a barrier."""
    draw = random.Random(seed)
    usual = 0, 20, *map(draw.choice, [(0, 1, 3, 12, 24, -24), (0, 2, 4, 8, -4), (1, 2, -1)])

    def access(is_store):
        figures = (x if draw.random() < 0.85 else draw.randint(-5, 9) or 1 for x in usual)
        return Access(is_store, *figures, draw.randint(2, TILE))

    body = [access(False), access(True), *[access(draw.random() < 0.5)] * (seed % 3 == 0)]
    body += [None] * (seed % 4 == 0)
    draw.shuffle(body)
    return draw.randint(2, 3), draw.randint(2, 3), body


def as_ir(outer_trips, inner_trips, body, row_size):
    """The outer loop's part of each address is computed, and the inner loop carries the rest."""
    accesses = {n: each for n, each in enumerate(body) if each}
    numbers = {0, 1, outer_trips, inner_trips, *(x for each in accesses.values() for x in each[1:])}
    name = {number: f"%c{number}".replace("-", "m") for number in numbers}
    lines = [f"{name[n]} = arith.constant {n} : i32" for n in numbers]
    lines += [f"{name[n]}s = tt.splat {name[n]} : i32 -> {INDICES}" for n in numbers]
    lines += [f"%at = tt.make_range {{start = 0 : i32, end = {TILE} : i32}} : {INDICES}"]
    lines += [f"scf.for %i = %c0 to {name[outer_trips]} step %c1 : i32 {{"]
    for n, each in accesses.items():
        lines += [
            f"%down{n} = arith.muli %i, {name[each.outer]} : i32",
            f"%number{n} = arith.addi %down{n}, {name[each.first_row]} : i32",
            f"%row{n} = arith.muli %number{n}, {row_size} : i32",
            f"%first{n} = arith.addi %row{n}, {name[each.start]} : i32",
            f"%base{n} = tt.addptr %a, %first{n} : !tt.ptr<i32>, i32",
            f"%bases{n} = tt.splat %base{n} : !tt.ptr<i32> -> {POINTERS}",
            f"%apart{n} = arith.muli %at, {name[each.stride]}s : {INDICES}",
            f"%from{n} = tt.addptr %bases{n}, %apart{n} : {POINTERS}, {INDICES}",
            f"%mask{n} = arith.cmpi slt, %at, {name[each.width]}s : {INDICES}",
        ]
    carried, types = ", ".join(f"%p{n} = %from{n}" for n in accesses), [POINTERS] * len(accesses)
    lines += [
        f"%end:{len(types)} = scf.for %j = %c0 to {name[inner_trips]} step %c1 "
        f"iter_args({carried}) -> ({', '.join(types)}) : i32 {{"
    ]
    for n, each in enumerate(body):
        if each is None:
            lines += ["gpu.barrier"]
            continue
        access = f"tt.store %p{n}, %at" if each.is_store else f"%x{n} = tt.load %p{n}"
        lines += [f"{access}, %mask{n} : {POINTERS}"]
        lines += [f"%on{n} = tt.addptr %p{n}, {name[each.inner]}s : {POINTERS}, {INDICES}"]
    lines += [f"scf.yield {', '.join(f'%on{n}' for n in accesses)} : {', '.join(types)}", "}", "}"]
    head = "tt.func public @kernel(%a: !tt.ptr<i32>, %size: i32) {"
    return "\n".join([head, *lines, "tt.return", "}"])


def exchanges_data(outer_trips, inner_trips, body, row_size=1):
    stored, loaded = set(), set()
    for i, j, each in product(range(outer_trips), range(inner_trips), body):
        if each is None:
            stored, loaded = set(), set()
            continue
        first = each.start + (each.first_row + i * each.outer) * row_size + j * each.inner
        touched = {(first + at * each.stride, at) for at in range(each.width)}
        if each.is_store:
            if any(x == y and at != other for (x, at), (y, other) in product(touched, loaded)):
                return True
            stored |= {address for address, _ in touched}
        elif stored & {address for address, _ in touched}:
            return True
        else:
            loaded |= touched
    return False


def is_found(nest, row_size="%c1"):
    return unordered_access(parse_module(as_ir(*nest, row_size)).functions[0]) is not None


def test_every_exchange_is_found_and_without_barriers_nothing_else():
    answers = []
    for nest in map(random_nest, range(100)):
        answers.append(truth := exchanges_data(*nest))
        assert is_found(nest) >= truth if None in nest[2] else is_found(nest) == truth, nest
    assert 10 <= sum(answers) <= len(answers) - 10


def test_so_is_every_one_between_rows_of_an_unknown_length():
    passed = [nest for nest in map(random_nest, range(100)) if not is_found(nest, "%size")]
    assert len(passed) >= 10
    assert not any(exchanges_data(*nest, size) for nest in passed for size in range(80, 95))

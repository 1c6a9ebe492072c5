"""MLIR's integer ops on tuples, for the Python twins of random kernels. Uses nothing of ttsolve.

A value is a tuple of signed numbers in row-major order, with `None` for poison.
"""

import operator
from functools import lru_cache

remembered = lru_cache(maxsize=1 << 16)


class Undefined(Exception):
    """The run breaks a hint or an assumption, or has undefined behaviour."""


class Endless(Exception):
    """The run never leaves a loop."""


def wrapped(number, bits):
    return (number + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


EXACT = {
    "addi": operator.add,
    "subi": operator.sub,
    "muli": operator.mul,
    "andi": operator.and_,
    "ori": operator.or_,
    "xori": operator.xor,
    "shli": operator.lshift,
    **dict.fromkeys(("shrsi", "shrui"), operator.rshift),
    **dict.fromkeys(("minsi", "minui"), min),
    **dict.fromkeys(("maxsi", "maxui"), max),
    **dict.fromkeys(("divsi", "divui"), lambda a, b: int(a / b)),
    **dict.fromkeys(("remsi", "remui"), lambda a, b: a - b * int(a / b)),
    **dict.fromkeys(("ceildivsi", "ceildivui"), lambda a, b: -(-a // b)),
    "floordivsi": operator.floordiv,
}


@remembered
def _element(name, flag, bits, a, b):
    size = 1 << bits
    too_large = name.endswith("si") and b == -1 and a in (None, -size // 2)
    if ("div" in name or "rem" in name) and (not b or too_large):
        raise Undefined
    if a is None or b is None or (name.startswith("sh") and b % size >= bits):
        return None
    if name.endswith("ui") or flag == "nuw":
        a, b = a % size, b % size
    exact = EXACT[name](a, b)
    fits = {"nsw": exact == wrapped(exact, bits), "nuw": 0 <= exact < size, "": True}[flag]
    return wrapped(exact, bits) if fits else None


@remembered
def binary(name, flag, bits, left, right):
    return tuple(_element(name, flag, bits, a, b) for a, b in zip(left, right, strict=True))


@remembered
def overflows(name, bits, left, right):
    pairs = (pair for pair in zip(left, right, strict=True) if None not in pair)
    return any(EXACT[name](*pair) != wrapped(EXACT[name](*pair), bits) for pair in pairs)


@remembered
def compare(predicate, bits, left, right):
    def holds(a, b):
        if predicate[0] == "u":
            a, b = a % 2**bits, b % 2**bits
        return -getattr(operator, predicate[-2:])(a, b)

    return tuple(None if None in pair else holds(*pair) for pair in zip(left, right, strict=True))


@remembered
def select(test, yes, no):
    triples = zip(test * (len(yes) // len(test)), yes, no, strict=True)
    return tuple(None if taken is None else a if taken else b for taken, a, b in triples)


@remembered
def cast(name, old, new, source):
    return tuple(n and wrapped(n % 2**old if name == "extui" else n, new) for n in source)


@remembered
def moved(places, source):
    return tuple(source[place] for place in places)


def branch(test):
    if test[0] is None:
        raise Undefined
    return test[0]


def assume(condition):
    if not condition:
        raise Undefined


def counting(start, stop, step, bits, unsigned):
    start, stop, step = (
        branch(n) % 2**bits if unsigned else branch(n) for n in (start, stop, step)
    )
    if start < stop and step <= 0:
        raise Endless
    return [(wrapped(n, bits),) for n in range(start, stop, max(step, 1))]


def revisit(states, state):
    if state in states:
        raise Endless
    states.add(state)


@remembered
def has(value, shape, bits, axis, contiguity=1, divisibility=1, constancy=1):
    """Whether the figures are true along an axis, of the elements that are not poison."""
    size, stride = (shape or (1,))[axis], shape[1] if len(shape) == 2 and axis == 0 else 1
    starts = [at for at in range(len(value)) if at // stride % size == 0]
    for line in (value[at : at + size * stride : stride] for at in starts):
        for group, rise in ((contiguity, 1), (constancy, 0)):
            for at in range(0, size, group):
                present = [(k, n) for k, n in enumerate(line[at : at + group]) if n is not None]
                if len({(n - k * rise) % 2**bits for k, n in present}) > 1:
                    return False
        if any(n and n % divisibility for n in line[::contiguity]):
            return False
    return True

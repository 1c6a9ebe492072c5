"""A CP-SAT model written in SMT-LIB's linear integer arithmetic, for other solvers."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import combinations
from typing import Any

_UNBOUNDED = 2**62
_KINDS = "linear bool_or bool_and exactly_one lin_max interval no_overlap no_overlap_2d cumulative"


def to_smtlib(proto: Any) -> str:
    """Variable i is `v<i>`. `minimize` is an extension that Z3 and OptiMathSAT know."""
    lines = ["(set-option :produce-models true)", "(set-logic QF_LIA)"]
    for index, variable in enumerate(proto.variables):
        remark = f" ; {' '.join(variable.name.split())}" if variable.name else ""
        lines.append(f"(declare-const v{index} Int){remark}")
        lines.append(f"(assert {_within(f'v{index}', variable.domain)})")
    for constraint in proto.constraints:
        for condition in _conditions(constraint, proto.constraints):
            lines.append(f"(assert {_given(constraint.enforcement_literal, condition)})")
    objective = _sum(proto.objective.vars, proto.objective.coeffs, int(proto.objective.offset))
    lines += [f"(minimize {objective})", "(check-sat)", "(get-objectives)", "(get-model)"]
    return "\n".join(lines) + "\n"


def _conditions(constraint: Any, constraints: Any) -> Iterator[str]:
    kind = next((kind for kind in _KINDS.split() if getattr(constraint, f"has_{kind}")()), None)
    if kind is None:
        raise ValueError(f"this constraint has no SMT-LIB form: {constraint}")
    part = getattr(constraint, kind)
    if kind == "linear":
        yield _within(_sum(part.vars, part.coeffs), part.domain)
    elif kind in ("bool_or", "bool_and"):
        yield _joined(kind.removeprefix("bool_"), map(_literal, part.literals))
    elif kind == "exactly_one":
        ones = (f"(ite {_literal(literal)} 1 0)" for literal in part.literals)
        yield f"(= {_joined('+', ones)} 1)"
    elif kind == "lin_max":
        target, terms = _affine(part.target), [_affine(term) for term in part.exprs]
        yield from (f"(>= {target} {term})" for term in terms)
        yield _joined("or", (f"(= {target} {term})" for term in terms))
    elif kind == "interval":
        yield f"(= (+ {_affine(part.start)} {_affine(part.size)}) {_affine(part.end)})"
        yield f"(>= {_affine(part.size)} 0)"
    elif kind == "cumulative":
        yield from _within_capacity(part, [constraints[index] for index in part.intervals])
    else:
        axes = [part.intervals] if kind == "no_overlap" else [part.x_intervals, part.y_intervals]
        boxes = [[constraints[index] for index in box] for box in zip(*axes, strict=True)]
        for one, other in combinations(boxes, 2):
            sides = [*zip(one, other, strict=True), *zip(other, one, strict=True)]
            apart = (
                f"(<= {_affine(a.interval.end)} {_affine(b.interval.start)})" for a, b in sides
            )
            present = [literal for side in one + other for literal in side.enforcement_literal]
            yield _given(present, _joined("or", apart))


def _within_capacity(cumulative: Any, tasks: list[Any]) -> Iterator[str]:
    """The load is highest where some task starts."""
    for moment in (_affine(task.interval.start) for task in tasks):
        loads = []
        for task, demand in zip(tasks, cumulative.demands, strict=True):
            start, end = _affine(task.interval.start), _affine(task.interval.end)
            present = map(_literal, task.enforcement_literal)
            running = _joined("and", [f"(<= {start} {moment})", f"(< {moment} {end})", *present])
            loads.append(f"(ite {running} {_affine(demand)} 0)")
        yield f"(<= {_joined('+', loads)} {_affine(cumulative.capacity)})"


def _given(literals: Iterable[int], condition: str) -> str:
    premises = [_literal(literal) for literal in literals]
    return f"(=> {_joined('and', premises)} {condition})" if premises else condition


def _within(term: str, domain: Iterable[int]) -> str:
    ends, ranges = list(domain), []
    for low, high in zip(ends[::2], ends[1::2], strict=True):
        sides = [f"(>= {term} {_number(low)})"] * (low > -_UNBOUNDED)
        sides += [f"(<= {term} {_number(high)})"] * (high < _UNBOUNDED)
        ranges.append(_joined("and", sides))
    return _joined("or", ranges)


def _literal(index: int) -> str:
    return f"(= v{index} 1)" if index >= 0 else f"(= v{-index - 1} 0)"


def _affine(expression: Any) -> str:
    return _sum(expression.vars, expression.coeffs, expression.offset)


def _sum(variables: Iterable[int], factors: Iterable[int], offset: int = 0) -> str:
    terms = [
        f"v{index}" if factor == 1 else f"(* {_number(factor)} v{index})"
        for index, factor in zip(variables, factors, strict=True)
    ]
    return _joined("+", terms + [_number(offset)] * (offset != 0))


def _number(value: int) -> str:
    return str(value) if value >= 0 else f"(- {-value})"


def _joined(operator: str, parts: Iterable[str]) -> str:
    parts = list(parts)
    if len(parts) > 1:
        return f"({operator} {' '.join(parts)})"
    return parts[0] if parts else {"and": "true", "or": "false", "+": "0"}[operator]

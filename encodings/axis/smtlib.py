"""Queries as SMT-LIB text, for Z3 or any other solver."""

from __future__ import annotations

from collections.abc import Sequence

from ttsolve.encodings.axis.terms import PREDICATES, Term, in_order


def to_smtlib(conditions: Sequence[Term]) -> tuple[str, dict[Term, str]]:
    """Assertions that all conditions hold, and the constant that stands for each unknown.

    The text depends only on the structure of the query, so equal queries can share an answer.
    """
    lines: list[str] = []
    names: dict[Term, str] = {}
    functions: dict[tuple[object, ...], str] = {}
    unknowns: dict[Term, str] = {}
    for term in in_order(conditions):
        args = [names[arg] for arg in term.args]
        if term.op == "const":
            names[term] = f"(_ bv{term.value} {term.bits})"
            continue
        name = names[term] = f"t{len(lines)}"
        if term.op != "unknown":
            lines.append(f"(define-fun {name} () {_sort(term.bits)} {_applied(term, args)})")
            continue
        free = _sort(term.bits - term.zeros)
        unknowns[term] = f"u{len(unknowns)}"
        lines.append(f"(declare-const {unknowns[term]} {free})")
        if args:
            domain = " ".join(_sort(arg.bits) for arg in term.args)
            signature = (term.value, domain, free)
            if signature not in functions:
                functions[signature] = f"f{len(functions)}"
                lines.append(f"(declare-fun {functions[signature]} ({domain}) {free})")
            lines.append(f"(assert (= {unknowns[term]} ({functions[signature]} {' '.join(args)})))")
        whole = f"(concat {unknowns[term]} (_ bv0 {term.zeros}))" if term.zeros else unknowns[term]
        lines.append(f"(define-fun {name} () {_sort(term.bits)} {whole})")
    lines += (f"(assert (= {names[condition]} #b1))" for condition in conditions)
    return "\n".join(lines), unknowns


def _sort(bits: int) -> str:
    return f"(_ BitVec {bits})"


def _applied(term: Term, args: list[str]) -> str:
    if term.op == "ite":
        return f"(ite (= {args[0]} #b1) {args[1]} {args[2]})"
    if term.op == "trunc":
        return f"((_ extract {term.bits - 1} 0) {args[0]})"
    if term.op in ("zext", "sext"):
        kind = "zero" if term.op == "zext" else "sign"
        return f"((_ {kind}_extend {term.bits - term.args[0].bits}) {args[0]})"
    call = f"({'=' if term.op == 'eq' else 'bv' + term.op} {' '.join(args)})"
    return f"(ite {call} #b1 #b0)" if term.op in PREDICATES else call

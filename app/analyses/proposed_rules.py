"""A user's file of axis-info rules, and what they would change in a kernel."""

from __future__ import annotations

import runpy
from collections.abc import Mapping
from functools import partial

from ttsolve.heuristics.axis import AxisInfo
from ttsolve.heuristics.axis.dataflow import JOIN, ProposedRule
from ttsolve.heuristics.axis.info import FIELDS
from ttsolve.inputs.users_code import as_users_code
from ttsolve.ir.analysis.program.statements import extents
from ttsolve.ir.core import Op
from ttsolve.ir.errors import InputError


def read_rules(path: str) -> dict[str, ProposedRule]:
    """By the name of the op. Each checks its own answer, and blames the file for an error."""
    with as_users_code(path):
        names = runpy.run_path(path)
        rules, join = names.get("RULES", {}), names.get("JOIN")
        if isinstance(rules, Mapping) and join is not None:
            rules = {**rules, JOIN: (lambda op, *both: join(*both)) if callable(join) else join}
        is_table = isinstance(rules, Mapping) and all(isinstance(name, str) for name in rules)
        if not (is_table and rules and all(map(callable, rules.values()))):
            raise InputError(
                'it must define RULES, such as RULES = {"arith.muli": my_rule}, or JOIN = my_join'
            )
    return {name: partial(_checked, path, name, rule) for name, rule in rules.items()}


def _checked(path: str, name: str, rule: ProposedRule, op: Op, *operands: AxisInfo) -> AxisInfo:
    with as_users_code(path):
        claim = rule(op, *operands)
        rank = operands[0].rank if name == JOIN else len(extents(op.result.type))
        figures = [getattr(claim, field, ()) for field in FIELDS]
        is_valid = all(
            len(each) == rank
            and all(isinstance(n, int) and n > 0 and n.bit_count() == 1 for n in each)
            for each in figures
        )
        if not (is_valid and isinstance(claim, AxisInfo)):
            raise InputError(
                f"the rule for {name} must give an AxisInfo with {rank} powers of two in each "
                f"field, not {claim!r}"
            )
    return claim

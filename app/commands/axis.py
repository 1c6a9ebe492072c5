"""`ttsolve axis`: check the claims on kernels, or audit the rules themselves."""

from __future__ import annotations

import runpy
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from ttsolve.analyses.results import SCHEMA
from ttsolve.commands.batch import print_json, run_batch
from ttsolve.commands.common import batch_options, html_option
from ttsolve.heuristics.rules import NEWEST
from ttsolve.ir.errors import InputError
from ttsolve.solver.status import Limit

if TYPE_CHECKING:
    from ttsolve.solver.axis.audit import ProposedRule, RuleAudit


@click.command()
@batch_options
@html_option
@click.option(
    "--value", metavar="%NAME", help="Check this value alone, and find its strongest facts."
)
@click.option(
    "--claim",
    metavar="JSON",
    help='With --value: check this claim, such as \'{"contiguity": [4], "divisibility": [16]}\'.',
)
@click.option("--strongest", is_flag=True, help="Find the best true facts, and wider accesses.")
@click.option("--smtlib", metavar="FOLDER", help="Write each claim's query there, as SMT-LIB.")
@click.option("--audit", is_flag=True, help="Check each rule of --rules on its own. Takes no PATH.")
@click.option(
    "--rule",
    "rule_file",
    type=click.Path(exists=True, dir_okay=False),
    metavar="FILE.py",
    help="Audit the rules in this file's RULES instead. The file is run.",
)
@click.option(
    "--strict",
    is_flag=True,
    help="In an audit: exit 1 if a rule is unsound, 3 if one is undecided.",
)
def command(audit: bool, rule_file: str | None, strict: bool, **arguments: Any) -> None:
    """Prove or refute Triton's alignment claims on the pointer and mask of each access."""
    if audit or rule_file:
        if any(arguments[name] for name in ("paths", "value", "claim", "strongest", "smtlib")):
            raise click.UsageError("an audit checks rules, not kernels: give it no PATH or value")
        verdicts = {each.verdict for each in _audit(rule_file, arguments)}
        if strict and verdicts != {"sound"}:
            sys.exit(1 if "unsound" in verdicts else 3)
        return
    if strict:
        raise click.UsageError("--strict is for an audit; `ttsolve check` fails on a false claim")
    if not arguments["paths"]:
        raise click.UsageError("give a PATH, or --audit")
    if arguments["claim"] is not None:
        from ttsolve.analyses.axis import parse_claim

        parse_claim(arguments["claim"])
        if not arguments["value"]:
            raise click.UsageError("--claim needs --value")
    run_batch(["axis"], arguments)


next(parameter for parameter in command.params if parameter.name == "paths").required = False


def _audit(rule_file: str | None, arguments: dict[str, Any]) -> list[RuleAudit]:
    from ttsolve.reports.terminal import console
    from ttsolve.reports.terminal.axis import render_audit, render_audit_summary
    from ttsolve.solver.axis.audit import audit_rules

    rules, audits = arguments["rules"] or NEWEST, []
    with _blaming(rule_file):
        proposed = _proposed(rule_file) if rule_file else None
        for audit in audit_rules(rules, proposed, Limit(arguments["time_limit"])):
            audits.append(audit)
            for line in () if arguments["as_json"] else render_audit(audit, arguments["verbose"]):
                console().print(line)
    if arguments["as_json"]:
        found = [audit.to_json() for audit in audits]
        print_json({"schema": SCHEMA, "errors": [], "kernels": [], "rules": rules, "audit": found})
    else:
        for line in render_audit_summary(audits, rule_file or rules):
            console().print(line)
    return audits


def _proposed(path: str) -> Mapping[str, ProposedRule]:
    rules = runpy.run_path(path).get("RULES")
    if not (isinstance(rules, dict) and rules and all(map(callable, rules.values()))):
        raise InputError('it must define RULES, such as RULES = {"arith.muli": my_rule}', path)
    return rules


@contextmanager
def _blaming(path: str | None) -> Iterator[None]:
    """An exception in the user's file is bad input, with its line."""
    try:
        yield
    except InputError as error:
        raise error.at(path) from None
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == path]
        if not (path and (lines or isinstance(error, SyntaxError | TypeError))):
            raise
        line = lines[-1] if lines else getattr(error, "lineno", None)
        raise InputError(f"{type(error).__name__}: {error}", path, line) from None

"""`ttsolve axis`: check the claims on kernels, or audit the rules themselves."""

from __future__ import annotations

import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ttsolve.analyses.proposed_rules import read_rules
from ttsolve.analyses.results import SCHEMA
from ttsolve.commands.batch import print_json, run_batch
from ttsolve.commands.common import batch_options, html_option
from ttsolve.commands.streams import say
from ttsolve.heuristics.rules import NEWEST
from ttsolve.ir.files import errors_in, make_folder
from ttsolve.solver.status import Limit

if TYPE_CHECKING:
    from ttsolve.solver.axis.audit import RuleAudit

_ABOUT_KERNELS = ("paths", "value", "claim", "strongest", "smtlib", "reduce")
_EFFECTS = {"widens": "wider", "breaks": "broken", "narrows": "narrower", "undecided": "undecided"}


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
@click.option(
    "--reduce",
    metavar="FOLDER",
    help="Write a small test there for each false claim and each fault of a ring.",
)
@click.option("--audit", is_flag=True, help="Check each rule of --rules on its own. Takes no PATH.")
@click.option(
    "--rule",
    type=click.Path(exists=True, dir_okay=False),
    metavar="FILE.py",
    help="Audit this file's RULES and JOIN, or with a PATH, try them on kernels. The file is run.",
)
@click.option(
    "--strict",
    is_flag=True,
    help="With --audit or --rule: exit 1 if a rule is unsound or breaks an access, 3 if undecided.",
)
def command(audit: bool, strict: bool, **arguments: Any) -> None:
    """Prove or refute Triton's alignment claims on the pointer and mask of each access."""
    rule_file = arguments["rule"]
    if audit or (rule_file and not arguments["paths"]):
        if any(arguments[name] for name in _ABOUT_KERNELS):
            raise click.UsageError("an audit checks rules, not kernels: give it no PATH or value")
        verdicts = {each.verdict for each in _audit(rule_file, arguments)}
        if strict and verdicts != {"sound"}:
            sys.exit(1 if "unsound" in verdicts else 3)
        return
    if strict and not rule_file:
        raise click.UsageError("--strict is for an audit; `ttsolve check` fails on a false claim")
    if not arguments["paths"]:
        raise click.UsageError("give a PATH, or --audit")
    if arguments["claim"] is not None:
        from ttsolve.analyses.axis import parse_claim

        parse_claim(arguments["claim"])
        if not arguments["value"]:
            raise click.UsageError("--claim needs --value")
    # A bad file or folder is one error, not one for each kernel.
    proposed = read_rules(rule_file) if rule_file else {}
    for name in ("reduce", "smtlib"):
        if arguments[name] == "":
            raise click.UsageError(f"--{name} needs the name of a folder")
        if arguments[name]:
            make_folder(Path(arguments[name]))
    results = [kernel.axis for kernel in run_batch(["axis"], arguments).kernels if kernel.axis]
    effects = Counter[str](each.effect for result in results for each in result.rule_effects or ())
    causes = (claim.fault and claim.fault.cause for result in results for claim in result.faults)
    unsound = sorted({cause.op for cause in causes if cause and cause.op in proposed})
    if rule_file and not arguments["as_json"]:
        counts = ", ".join(f"{effects[name]} {word}" for name, word in _EFFECTS.items())
        false = f"; its rule for {', '.join(unsound)} makes a false claim" * bool(unsound)
        say(f"accesses under {rule_file}: {counts}{false}")
    if strict and (unsound or effects["breaks"] or effects["undecided"]):
        sys.exit(1 if unsound or effects["breaks"] else 3)


next(parameter for parameter in command.params if parameter.name == "paths").required = False


def _audit(rule_file: str | None, arguments: dict[str, Any]) -> list[RuleAudit]:
    from ttsolve.reports.terminal import console
    from ttsolve.reports.terminal.axis import render_audit, render_audit_summary
    from ttsolve.solver.axis.audit import audit_rules

    rules, audits = arguments["rules"] or NEWEST, []
    proposed = read_rules(rule_file) if rule_file else None
    with errors_in(rule_file or rules):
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

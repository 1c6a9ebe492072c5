"""A small function to put ops into, and the verifier's answers about it."""

import json

from ttsolve.analyses.axis import analyze_axis
from ttsolve.inputs.kernel import kernels_of
from ttsolve.ir.text.parser import parse_modules
from ttsolve.options import Options

T = "tensor<16xi32>"
P = "tensor<16x!tt.ptr<f32>>"
SIXTEEN = "{tt.divisibility = 16 : i32}"
ARGUMENTS = f"%p: !tt.ptr<f32> {SIXTEEN}, %n: i32 {SIXTEEN}, %k: i32, %flag: i1"
PRELUDE = f"""
%c0 = arith.constant 0 : i32
%c1 = arith.constant 1 : i32
%c4 = arith.constant 4 : i32
%c16 = arith.constant 16 : i32
%fours = arith.constant dense<4> : {T}
%lanes = tt.make_range {{start = 0 : i32, end = 16 : i32}} : {T}
%ps = tt.splat %p : !tt.ptr<f32> -> {P}
%ns = tt.splat %n : i32 -> {T}
%ks = tt.splat %k : i32 -> {T}
%run = arith.addi %ns, %lanes : {T}
"""
NONNEGATIVE = "%ok = arith.cmpi sge, %n, %c0 : i32\nllvm.intr.assume %ok : i1"
QUOTIENT = f"%v = arith.divsi %run, %fours : {T}"


def load(offsets, mask=""):
    return f"%at = tt.addptr %ps, {offsets} : {P}, {T}\n%x = tt.load %at{mask} : {P}"


def analysed(body, helpers="", **choices):
    text = f"module {{ tt.func public @f({ARGUMENTS}) {{{PRELUDE}{body}\ntt.return }}\n{helpers}}}"
    options = Options(**{"use_triton": False, "deterministic": True, "rules": "3.9", **choices})
    return analyze_axis(kernels_of(parse_modules(text, "k.ttir", 1)[0], options)[0], options)


def on_v(body, helpers="", rules="3.9", **claim):
    given = json.dumps(claim) if claim else None
    return analysed(body, helpers, value="%v", claim=given, rules=rules).claims[0]


def figures(info):
    return (*info.contiguity, *info.divisibility, *info.constancy)

"""The reader and printer against the installed Triton."""

import re
from functools import cache

import pytest

pytest.importorskip("triton")

import ir_kernels
from ir_trees import tree_of
from triton._C.libtriton import ir

from ttsolve.compiler.frontend import ttir_of
from ttsolve.compiler.passes import Backend
from ttsolve.compiler.trial import Build, trial_compile, unscheduled
from ttsolve.ir.analysis.form import unknown_ops
from ttsolve.ir.rewrite.retyping import map_types, with_shape
from ttsolve.ir.target import Target
from ttsolve.ir.text.parser import parse_module
from ttsolve.ir.text.printer import print_module, print_op
from ttsolve.ir.types import UNKNOWN

CASES = pytest.mark.parametrize("name", ir_kernels.CASES)
# Shapes that are no value's: those of descriptors and of attributes.
_STAY = re.compile(r"<tensor|= dense<[^>]*> : tensor")


@cache
def stages_of(name):
    source, capability, _ = ir_kernels.CASES[name]
    kernel = getattr(ir_kernels, name)
    signature = dict(zip(kernel.arg_names, (source, "*fp32", "i32"), strict=False))
    ttir, _ = ttir_of(kernel, signature, {}, Target.cuda(capability), {"debug": name == "scalars"})
    before = unscheduled(ttir, Build(Target.cuda(capability)))
    trial = trial_compile(before, Build(Target.cuda(capability)), allocated=True)
    return Backend(Target.cuda(capability), {}), (ttir, before, trial.final, trial.allocated)


def in_generic_syntax(backend, text):
    """MLIR falls back on it for a module that does not verify."""
    module = backend.parse(text)
    module.set_attr("invalid", ir.builder(module.context).get_int32_attr(1))
    return str(module)


@CASES
def test_every_op_and_type_is_understood(name):
    functions = [parse_module(text).functions[0] for text in stages_of(name)[1]]
    assert ir_kernels.CASES[name][2] in {op.name for op in functions[2].walk()}
    for function in functions:
        assert unknown_ops(function) == []
        assert all(value.type != UNKNOWN for op in function.walk() for value in op.results)


@CASES
def test_both_syntaxes_give_the_same_tree(name):
    backend, texts = stages_of(name)
    for text in texts:
        generic = in_generic_syntax(backend, text)
        assert '"tt.func"' in generic
        assert tree_of(parse_module(generic)) == tree_of(parse_module(str(backend.parse(text))))


@CASES
def test_every_spelt_type_follows_a_value(name):
    backend, texts = stages_of(name)
    for text in (*texts, in_generic_syntax(backend, texts[2])):
        module = parse_module(text)
        map_types(module.op, lambda old: with_shape(old, [7]) if old.shape else old)
        assert set(
            re.findall(r"(?:tensor|memdesc|-> )<(\d+)x", _STAY.sub("", print_op(module.op)))
        ) <= {"7"}


@CASES
def test_triton_reads_back_what_is_printed(name):
    backend, texts = stages_of(name)
    for text in texts:
        generic = parse_module(in_generic_syntax(backend, text))
        generic.op.set_attr("invalid", None)
        expected = backend.parse(text).str_nodebug()
        for module in (parse_module(text), generic):
            assert backend.parse(print_module(module)).str_nodebug() == expected

"""Numbers that only bits can spell mean the same after they are read and printed anew."""

import pytest

pytest.importorskip("triton")

from ttsolve.compiler.passes import Backend
from ttsolve.ir.target import Target
from ttsolve.ir.text.parser import parse_module
from ttsolve.ir.text.printer import print_module


@pytest.mark.parametrize(
    "constant",
    [
        "0xFC : f8E5M2",
        "0x7F : f8E5M2",
        "0x7F : f8E4M3FN",
        "0x80 : f8E4M3FNUZ",
        "dense<0x80> : tensor<4xf8E5M2FNUZ>",
        "dense<0xFF80> : tensor<4xbf16>",
    ],
)
def test_infinities_and_nans_are_kept(constant):
    text = f"tt.func @f() {{ %c = arith.constant {constant}\ntt.return }}"
    module = parse_module(text)
    op = module.functions[0].op.body.ops[0]
    op.set_attr("value", op.attrs["value"])
    op.template = ()
    backend = Backend(Target.cuda(90), {})
    assert backend.parse(print_module(module)).str_nodebug() == backend.parse(text).str_nodebug()

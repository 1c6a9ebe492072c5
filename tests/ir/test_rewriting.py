"""Changed IR, as ttsolve's own reader sees its print. Triton's view: test_rewriting_triton.py."""

import math
from collections import Counter

import pytest
from gate_ir import EXAMPLES
from ir_trees import tree_of

from ttsolve.ir.attributes import Dense
from ttsolve.ir.core import Module
from ttsolve.ir.files import read_modules
from ttsolve.ir.literals import UNIT, Typed
from ttsolve.ir.rewrite import edits
from ttsolve.ir.rewrite.builder import Builder, add_block, clone
from ttsolve.ir.rewrite.retyping import map_layouts, map_types, retype, with_params, with_shape
from ttsolve.ir.text.parser import parse_module
from ttsolve.ir.text.printer import print_module, print_op
from ttsolve.ir.types import F32, I1, I32, I64, ScalarType, TensorType

LOOP = """#loc1 = loc("k.py":3:1)
module {
  tt.func @f(%n: i32 {tt.divisibility = 16 : i64}, %p: !tt.ptr<i32>, %c: i1) -> i32 {
    %0 = arith.constant 0 : i32
    %sum = scf.for %i = %0 to %n step %n iter_args(%s = %0) -> (i32)  : i32 {
      %x = tt.load %p : !tt.ptr<i32> loc(#loc1)
      %1 = arith.addi %s, %x : i32
      scf.yield %1 : i32
    }
    tt.return %sum : i32
  }
}
"""


def named(module, name):
    return next(op for op in module.op.walk() if op.name == name)


def checked(module):
    """The print, once it reads back as the same tree and every list of users is right."""
    uses = Counter((value, op) for op in module.op.walk() for value in op.operands)
    assert uses == Counter((v, user) for v in module.op.values_inside() for user in v.users)
    text = print_module(module)
    assert tree_of(parse_module(text)) == tree_of(module)
    return text


def last_op(body, arguments=""):
    module = parse_module(f"tt.func @f({arguments}) {{\n{body}\ntt.return\n}}")
    return module.functions[0].op.body.ops[-2]


@pytest.mark.parametrize("file", sorted(EXAMPLES.glob("[bt]*.ttgir")), ids=lambda file: file.name)
def test_compiler_output_and_its_clone_print_as_they_were_read(file):
    (module,) = read_modules(file)
    twin = Module(clone(module.op), module.aliases)
    assert not set(twin.op.values_inside()) & set(module.op.values_inside())
    assert checked(twin) == checked(module)
    lines = {line.partition("  //")[0] for line in file.read_text().splitlines()}
    assert set(print_module(module).replace("( {", "({").splitlines()) <= lines


def test_a_peeled_iteration_has_new_names_and_the_old_locations():
    module = parse_module(LOOP)
    assert checked(module) == LOOP
    loop = named(module, "scf.for")
    mapping = {loop.body.args[1]: loop.operands[3]}
    builder = Builder.before(loop)
    load, add = (builder.clone(op, mapping) for op in loop.body.ops[:-1])
    edits.set_operands(loop, [*loop.operands[:3], add.result])
    assert add.operands == [loop.operands[0], load.result]
    text = checked(module)
    assert "%x_0 = tt.load %p : !tt.ptr<i32> loc(#loc1)" in text
    assert "%v_1 = arith.addi %s, %x_0" in text and "iter_args(%s = %1)" in text


def test_a_loop_carries_one_more_value():
    module = parse_module(LOOP)
    loop, flag = named(module, "scf.for"), module.functions[0].args[2]
    edits.set_operands(loop, [*loop.operands, flag])
    end = loop.body.terminator
    edits.set_operands(end, [*end.operands, edits.add_argument(loop.body, I1)])
    result = edits.add_result(loop, I1)
    edits.set_operands(named(module, "tt.return"), [loop.result, result])
    assert "%c: i1) -> (i32, i1) {" in checked(module)


def test_uses_are_replaced_and_ops_moved_and_erased():
    module = parse_module(LOOP)
    loop, load, add = (named(module, name) for name in ("scf.for", "tt.load", "arith.addi"))
    Builder.after(named(module, "arith.constant")).move(load)
    Builder.before(loop).move(loop)
    assert loop.block.ops[1:3] == [load, loop]
    edits.replace_uses(loop.operands[0], load.result, where=lambda op: op is add)
    assert load.users == [add]
    checked(module)
    with pytest.raises(ValueError, match="uses it"):
        edits.erase(loop)
    with pytest.raises(ValueError, match="into itself"):
        Builder.before(add).move(loop)
    edits.replace_uses(loop.result, module.functions[0].args[0])
    edits.erase(load, loop)
    assert "tt.load" not in checked(module)


def test_optional_operands_are_appended_and_other_counts_refused():
    module = parse_module(LOOP)
    load, (number, pointer, flag) = named(module, "tt.load"), module.functions[0].args
    with pytest.raises(ValueError, match="how many operands"):
        edits.set_operands(load, [pointer, flag])
    with pytest.raises(ValueError, match="no operands in custom syntax"):
        edits.append_operand(named(module, "scf.for"), flag)
    with pytest.raises(ValueError, match="order of its own"):
        Builder.before(load).create("tt.descriptor_store", [pointer, number, number])
    edits.append_operand(load, flag)
    edits.append_operand(load, number)
    assert "tt.load %p, %c, %n : !tt.ptr<i32>" in checked(module)


def test_branches_follow_their_operands():
    module = parse_module(LOOP)
    function, end = module.functions[0].op, named(module, "tt.return")
    last = add_block(function.regions[0], [I32])
    Builder.at_end(last).move(end)
    number, _, flag = function.body.args
    branch = Builder.at_end(function.body).create(
        "cf.cond_br", [flag, end.operands[0], number], successors=[last, last]
    )
    edits.set_operands(end, last.args)
    edits.replace_uses(number, named(module, "arith.constant").result)
    assert [to.args for to in branch.successors] == [branch.operands[1:2], branch.operands[2:]]
    assert "cf.cond_br %c, ^bb1(%sum : i32), ^bb1(%0 : i32)" in checked(module)
    assert checked(Module(clone(module.op), module.aliases)) == print_module(module)


SQUARE = "tensor<16x16xf32>"
BUFFER = "!ttg.memdesc<8xf32, #ttg.some, #ttg.shared_memory>"


@pytest.mark.parametrize(
    ("body", "arguments", "printed"),
    [
        (
            f"%r = tt.dot %a, %b, %c : {SQUARE} * {SQUARE} -> {SQUARE}",
            [SQUARE] * 3,
            "i2 * i3 -> i5",
        ),
        ("%r = arith.select %a, %b, %c : i1", ["i1"] * 3, ": i3"),
        ("%r = tt.bitcast %a : i32 -> i32", ["i32"], ": i2 -> i3"),
        ("%r = arith.cmpi eq, %a, %b : i1", ["i1"] * 2, ": i2"),
        ('%r = "some.op"(%b, %a) : (i1, i1) -> i1', ["i1"] * 2, "(%b, %a) : (i2, i3) -> i4"),
        (
            '"ttng.tmem_store"(%a, %b, %c) : (!ttg.memdesc<8xf32, #ttg.some, #ttng.tensor_memory>, tensor<8xf32>, i1) -> ()',
            ["!ttg.memdesc<8xf32, #ttg.some, #ttng.tensor_memory>", "tensor<8xf32>", "i1"],
            "(%a, %b, %c) : (i3, i2, i4) -> ()",
        ),
    ],
)
def test_equal_types_part_ways_with_their_values(body, arguments, printed):
    op = last_op(
        body, ", ".join(f"%{name}: {t}" for name, t in zip("abc", arguments, strict=False))
    )
    for width, value in enumerate(op.operands + op.results, 2):
        retype(value, ScalarType(f"i{width}", width))
    assert print_op(op).endswith(printed)


def test_an_elided_type_stays_elided():
    op = last_op(
        f"%t = ttg.async_copy_global_to_local %p, %m : tensor<8x!tt.ptr<f32, 3>> -> {BUFFER[12:]}",
        f"%p: tensor<8x!tt.ptr<f32, 3>>, %m: {BUFFER}",
    )
    map_types(op.parent, lambda type_: with_shape(type_, [4]) if type_.shape else type_)
    assert print_op(op).endswith("<4x!tt.ptr<f32, 3>> -> <4xf32, #ttg.some, #ttg.shared_memory>")


@pytest.mark.parametrize(
    ("before", "type_", "after"),
    [
        ("dense<0xFF800000> : tensor<8xf32>", TensorType((4,), F32, None), "dense<0xFF800000> : tensor<4xf32>"),
        ("0xFF800000 : f32", ScalarType("f16", 16), "0xFC00 : f16"),
        ("0x7F800000 : f32", ScalarType("bf16", 16), "0x7F80 : bf16"),
        ("true", I32, "1 : i32"),
        ("1 : i32", TensorType((2,), F32, None), "dense<1.000000e+00> : tensor<2xf32>"),
        ("dense<[1, 2, 3, 4]> : tensor<4xi32>", TensorType((2, 2), I32, None), "dense<[[1, 2], [3, 4]]> : tensor<2x2xi32>"),
    ],
)  # fmt: skip
def test_a_constant_follows_its_type(before, type_, after):
    op = last_op(f"%k = arith.constant {before}")
    retype(op.result, type_)
    assert print_op(op) == f"%k = arith.constant {after}"


def test_a_table_cannot_be_resized():
    op = last_op("%k = arith.constant dense<[1, 2]> : tensor<2xi32>")
    with pytest.raises(ValueError, match="elements that differ"):
        retype(op.result, with_shape(op.result.type, [4]))


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (UNIT, "a"),
        (False, "a = false"),
        (Typed(-1, I64), "a = -1 : i64"),
        (0.1, "a = 1.000000e-01 : f32"),
        (math.pi, "a = 3.1415926535897931e+00 : f32"),
        ('é"\n', r'a = "\C3\A9\22\0A"'),
        ((1, 2), "a = array<i32: 1, 2>"),
        (Typed((), I64), "a = array<i64>"),
        (("x", {"b-c": 1}), 'a = ["x", {"b-c" = 1 : i32}]'),
        (Dense((1, 2)), "a = dense<[1, 2]> : tensor<2xi32>"),
        (last_op("x.y {a = #ttg.some<{b = 1}>}").attrs["a"], "a = #ttg.some<{b = 1}>"),
    ],
)
def test_attributes_of_every_kind_read_back(value, text):
    op = last_op("some.op")
    op.set_attr("a", value)
    assert print_op(op) == f"some.op {{{text}}}"
    assert last_op(print_op(op)).attrs == op.attrs


def test_copied_attributes_keep_their_kinds():
    source, target = last_op("some.op {a, b = 1 : i64}"), last_op("other.op")
    edits.copy_attrs(source, target)
    assert (print_op(target), target.attrs) == ("other.op {a, b = 1 : i64}", source.attrs)


@pytest.mark.parametrize(
    ("body", "name", "value", "printed"),
    [
        ("%r = arith.cmpi eq, %a, %a : i32", "predicate", "slt", "cmpi slt, %a"),
        ('%r = "arith.cmpi"(%a, %a) <{predicate = 0 : i64}> : (i32, i32) -> i1', "predicate", "slt", "<{predicate = 2 : i64}> :"),
        ("%r = arith.constant 1 : i32", "value", 7, "constant 7 : i32"),
        ("%r = tt.get_program_id x : i32", "axis", 2, "id z : i32"),
        ("%r = arith.addi %a, %a overflow<nsw> : i32", "overflowFlags", None, "%a, %a : i32"),
        ("%r = arith.addi %a, %a : i32", "overflowFlags", ("nuw",), "{overflowFlags = #arith.overflow<nuw>}"),
        ("%r = tt.dot %t, %t, %t, inputPrecision = tf32 : !t * !t -> !t", "inputPrecision", "ieee", "%t, inputPrecision = ieee :"),
        ("%r = tt.dot %t, %t, %t, inputPrecision = tf32 : !t * !t -> !t", "inputPrecision", None, "%t, %t, %t :"),
        ("ttng.init_barrier %m, 1 : !m", "count", 4, "%m, 4 :"),
        ("tt.call @g() : () -> ()", "callee", "h i", 'call @"h i"()'),
    ],
)  # fmt: skip
def test_attributes_outside_the_dictionary_can_be_set(body, name, value, printed):
    body = body.replace("!t", SQUARE).replace("!m", BUFFER)
    op = last_op(body, f"%a: i32, %t: {SQUARE}, %m: {BUFFER}")
    op.set_attr(name, value)
    assert printed in print_op(op)


@pytest.mark.parametrize(
    "layout",
    [
        "#ttg.slice<{dim = 1, parent = #ttg.linear<{register = [[0, 1]], block = []}>}>",
        "#ttng.tensor_memory_encoding<blockM = 128, unpacked = true>",
        "#ttg.padded_shared<[32:+4, 64:+8] {order = [1, 0]}>",
        "#ttg.shared_linear<{offset = [[0, 1]], block = []}, alignment = 16>",
        "#ttng.tensor_memory_scales_encoding<>",
        "#ttg.shared_memory",
    ],
)
def test_layouts_are_spelt_from_their_parameters(layout):
    type_ = last_op(f"%r = some.op : tensor<8xi8, {layout}>").result.type
    assert str(map_layouts(type_, with_params).encoding) == layout

import math

import pytest
from gate_ir import EXAMPLES
from ir_trees import tree_of

from ttsolve.ir.attributes import Dense
from ttsolve.ir.errors import InputError
from ttsolve.ir.files import parse_splits, read_modules, write_whole
from ttsolve.ir.locations import Source
from ttsolve.ir.text.parser import parse_module
from ttsolve.ir.text.printer import print_module

ARGUMENTS = "%n: i32, %c: i1, %p: !tt.ptr<f32>, %v: tensor<8xi32>"


def function(body, arguments=ARGUMENTS):
    """The body begins on line 2."""
    return f"tt.func @f({arguments}) {{\n{body}\ntt.return\n}}\n"


def first_op(body, after=""):
    return parse_module(function(body) + after, "k.mlir").functions[0].op.body.ops[0]


CUSTOM = """
tt.func public @f(%n: i32 {tt.divisibility = 16 : i32}, %c: i1) {
  %zero = arith.constant 0 : i32
  %sum = scf.for %i = %zero to %n step %n iter_args(%s = %zero) -> (i32) : i32 {
    %t = arith.addi %s, %i overflow<nsw> : i32
    scf.yield %t : i32
  } {tt.num_stages = 2 : i32}
  %less = arith.cmpi slt, %sum, %n : i32
  cf.cond_br %less, ^one(%sum : i32), ^other
^one(%x: i32):
  cf.br ^other
^other:
  tt.return
}"""
GENERIC = """
"tt.func"() <{arg_attrs = [{tt.divisibility = 16 : i32}, {}], function_type = (i32, i1) -> (), sym_name = "f"}> ({
^bb0(%n: i32, %c: i1):
  %0 = "arith.constant"() <{value = 0 : i32}> : () -> i32
  %1 = "scf.for"(%0, %n, %n, %0) ({
  ^bb0(%i: i32, %s: i32):
    %3 = "arith.addi"(%s, %i) <{overflowFlags = #arith.overflow<nsw>}> : (i32, i32) -> i32
    "scf.yield"(%3) : (i32) -> ()
  }) {tt.num_stages = 2 : i32} : (i32, i32, i32, i32) -> i32
  %2 = "arith.cmpi"(%1, %n) <{predicate = 2 : i64}> : (i32, i32) -> i1
  "cf.cond_br"(%2, %1)[^bb1, ^bb2] <{operandSegmentSizes = array<i32: 1, 1, 0>}> : (i1, i32) -> ()
^bb1(%x: i32):
  "cf.br"()[^bb2] : () -> ()
^bb2:
  "tt.return"() : () -> ()
}) : () -> ()"""


def test_both_syntaxes_give_the_same_tree():
    assert tree_of(parse_module(GENERIC)) == tree_of(parse_module(CUSTOM))


def test_line_breaks_and_comments_mean_nothing():
    expected = tree_of(parse_module(CUSTOM))
    assert tree_of(parse_module(CUSTOM.replace(", ", ", // a } %comment\n"))) == expected
    assert tree_of(parse_module(CUSTOM.replace("\n  ", " "))) == expected
    reproducer = '\n{-# external_resources: {mlir_reproducer: {pipeline: "any(cse)"}} #-}\n'
    assert tree_of(parse_module(CUSTOM + reproducer)) == expected


@pytest.mark.parametrize(
    ("literal", "value"),
    [
        ("-5 : i32", -5),
        ("true", True),
        ("0xFF800000 : f32", -math.inf),
        ("dense<0xFC00> : tensor<2xf16>", Dense((-math.inf,))),
        ("dense<[[1, 2], [3, 4]]> : tensor<2x2xi32>", Dense((1, 2, 3, 4))),
        ('dense<"0x0100FFFF"> : tensor<2xi16>', Dense((1, -1))),
    ],
)
def test_constants(literal, value):
    assert first_op(f"%k = arith.constant {literal}").attrs["value"] == value


@pytest.mark.parametrize(
    ("body", "spelt"),
    [
        ("%r = arith.cmpi eq, %v, %v : tensor<8xi32>", ["tensor<8xi1>"]),
        ("%r = tt.load %p : !tt.ptr<f32>", ["f32"]),
        ("tt.load %p : !tt.ptr<f32>", ["f32"]),
        ("%r = ttg.warp_id", ["i32"]),
        ("%r:2 = tt.call @g(%n) : (i32) -> (i64, f16)", ["i64", "f16"]),
        ("%r = new.op %n offsets = [%n] : i32 -> !new.type<a, b>", ["!new.type<a, b>"]),
    ],
)
def test_result_types(body, spelt):
    assert [str(result.type) for result in first_op(body).results] == spelt


@pytest.mark.parametrize(
    ("location", "source"),
    [
        ("", Source("k.mlir", 2)),
        ("loc(unknown)", Source("k.mlir", 2)),
        ('loc("a (1).py":3:4)', Source("a (1).py", 3, 4)),
        ('loc("x"(#user))', Source("u.py", 7, 1, "x")),
        ("loc(callsite(#library at #user))", Source("u.py", 7, 1)),
        ('loc(fused["\\C3\\A9.py":1:2, #user])', Source("é.py", 1, 2)),
        ("loc(#circle)", Source("k.mlir", 2)),
    ],
)
def test_locations(location, source):
    aliases = '#user = loc("u.py":7:1)\n#library = loc("triton/language/standard.py":1:1)\n#circle = loc(#circle)'
    assert first_op(f"%k = arith.constant 1 : i32 {location}", aliases).source == source


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("%r = arith.addi %n, %m : i32", "%m is not defined"),
        ("%r = arith.addi %r, %n : i32", "used before it is defined"),
        ("%n = arith.constant 1 : i32", "defined twice"),
        ("%r = arith.addi %n, %v : i32", "differ in shape"),
        ("%r = arith.addi %n, %c : i32", "differ in type"),
        ("%r = arith.addi %n, %n, %n : i32", "do not suit"),
        ("%r = arith.extsi %n : i32 to i8", "do not suit"),
        ("%r = arith.constant dense<[1, 2]> : tensor<8xi32>", "do not suit"),
        ("%r = tt.load %n : i32", "do not suit"),
        (
            "%r = tt.trans %v {order = array<i32: 1>} : tensor<8xi32> -> tensor<8xi32>",
            "do not suit",
        ),
        ("%r = tt.broadcast %v : tensor<8xi32> -> tensor<4xi32>", "do not suit"),
        ("%r = tt.splat %n : i32 -> tensor<8xi32, #absent>", "#absent is not defined"),
        ("%r = tt.splat %n : i32 -> tensor<0xi32>", "must hold 1 to"),
        ("%r = tt.make_range {end = 8 : i32} : tensor<8xi32>", "valid 'start'"),
        ("%r = arith.addi %n, %n {tt.divisibility = 0 : i32} : i32", "positive integer"),
        ("scf.for %i = %n to %n step %n : i32 {} {tt.num_stages = 99999 : i32}", "from -1 to 256"),
        ("scf.if %c { scf.yield %n : i32 }", "passes 1 values where 0"),
        ("tt.call @f(%n) : (i32) -> ()", "passes 1 values where 4"),
        ("%r = ttg.local_alloc : () -> !ttg.memdesc<8x!a.b>", "has no size"),
        ("tt.return", "must be the last"),
        ("cf.br ^nowhere", "^nowhere is not defined"),
        ('"arith.addi"(%n, %n) : (i32, i64) -> i32', "another type"),
        ('tt.print "text', "unterminated string"),
        ("%r = arith.constant ٣ : i32", "unexpected character"),
    ],
)
def test_an_error_names_its_line_and_cause(body, cause):
    with pytest.raises(InputError) as raised:
        parse_module(function(body), "k.mlir")
    assert (raised.value.file, raised.value.line) == ("k.mlir", 2)
    assert cause in raised.value.cause


def test_a_bad_split_spares_the_others_and_lines_count_on():
    text = "// -----\n".join([function(""), function("oops"), "// nothing\n", function("")])
    first, error, last = parse_splits(text, "k.mlir")
    assert (first.functions[0].op.line, error.line, last.functions[0].op.line) == (1, 7, 13)


@pytest.mark.parametrize("file", sorted(EXAMPLES.glob("b*ir")), ids=lambda file: file.name)
def test_printing_keeps_the_tree_and_the_sources(file):
    (module,) = read_modules(file)
    again = parse_module(print_module(module))
    assert tree_of(again) == tree_of(module)
    sources = [
        [op.source for op in one.op.walk() if op.loc and op.source.column]
        for one in (module, again)
    ]
    assert sources[0] == sources[1] != []


@pytest.mark.parametrize("text", [CUSTOM, GENERIC], ids=["custom", "generic"])
def test_attributes_can_be_set_and_removed_on_any_op(text):
    module = parse_module(text)
    for value in (7, None):
        for op in module.functions[0].walk():
            op.set_attr("tt.latency", value)
        module = parse_module(print_module(module))
        assert {op.attrs.get("tt.latency") for op in module.functions[0].walk()} == {value}
    assert tree_of(module) == tree_of(parse_module(text))


def test_a_file_is_replaced_whole_or_not_at_all(tmp_path):
    write_whole(tmp_path / "out", "old")
    with pytest.raises(InputError, match="cannot write"):
        write_whole(tmp_path / "absent" / "out", "new")
    write_whole(tmp_path / "out", "undecodable name: \udcff")
    assert [file.name for file in tmp_path.iterdir()] == ["out"]

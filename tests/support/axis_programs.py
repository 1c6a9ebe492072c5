"""Seeded random kernels over 4-bit integers, each written twice: as IR and as Python.

The Python twin calls `axis_semantics`, so what it computes owes nothing to ttsolve.
"""

import random
from contextlib import contextmanager
from typing import NamedTuple

BITS, SIZE = 4, 4
INT = f"i{BITS}"
COMMON = "addi addi addi subi muli muli divsi remsi divui remui andi ori xori shli shrui".split()
RARE = "shrsi minsi maxsi minui maxui ceildivsi ceildivui floordivsi".split()
PREDICATES = "eq ne slt sle sgt sge ult ule ugt uge".split()
POINTER = "!tt.ptr<i2>"
WRITES = (
    'tt.elementwise_inline_asm "atom.global.add.u32 $0, [$1], 1;" {constraints = "=r,l", '
    f"packed_element = 1 : i32, pure = PURE}} %p : {POINTER} -> i32",
    'tt.extern_elementwise %p {libname = "", libpath = "", pure = PURE, symbol = "bump"} '
    f": ({POINTER}) -> i32",
)


class Var(NamedTuple):
    name: str
    shape: tuple[int, ...] = ()
    bits: int = BITS

    def __str__(self):
        return f"%{self.name}"

    @property
    def type(self):
        sizes = "".join(f"{n}x" for n in self.shape)
        return f"tensor<{sizes}i{self.bits}>" if sizes else f"i{self.bits}"

    @property
    def size(self):
        return self.shape[0] * (*self.shape, 1)[1] if self.shape else 1


class Kernel:
    """`python` defines `run(a, b, see, wraps)`, to be called with each of `inputs`.

    It tells `see` each value as it arises, and `wraps` whether each signed op overflows.
    """

    def __init__(self, seed, steps=5):
        self.dice = dice = random.Random(seed)
        self.values, self.in_loops, self.features = [], [], set()
        self._ir, self._python, self._helpers = [], [], []
        self._indent, self._count, self._loops = 1, 0, 0
        a, b = Var("a"), Var("b")
        units = [dice.choice((1, 1, 1, 2, 4)) for _ in "ab"]
        arguments = [
            f"{v}: {INT} {{tt.divisibility = {n} : i32}}"
            for v, n in zip((a, b), units, strict=True)
        ]
        self.scope, seconds = [a], [(n,) for n in range(-8, 8, units[1])]
        if dice.random() < 0.12:
            arguments[1], seconds = f"%p: {POINTER}", self.memory()
        else:
            self.scope.append(b)
        self.inputs = [((n,), second) for n in range(-8, 8, units[0]) for second in seconds]
        lanes = Var("lanes", (SIZE,), 32)
        self.line(
            f"{lanes} = tt.make_range {{start = 0 : i32, end = {SIZE} : i32}} : {lanes.type}",
            f"lanes = {tuple(range(SIZE))}",
        )
        if dice.random() < 0.6:
            self.apply("addi", self.convert("trunci", lanes, BITS), self.splat((SIZE,)))
        self.block(steps, depth=0)
        body, helpers = "\n".join(self._ir), "".join(self._helpers)
        function = f"tt.func public @f({', '.join(arguments)}) {{\n{body}\ntt.return\n}}\n"
        self.ir = f"module {{\n{function}{helpers}}}\n"
        self.python = "\n".join(["def run(a, b, see, wraps):", *self._python])

    def line(self, ir=None, python=None):
        self._ir += [ir] if ir else []
        self._python += [" " * self._indent + python] if python else []

    def fresh(self, shape=(), bits=BITS):
        self._count += 1
        return Var(f"v{self._count}", shape, bits)

    def shown(self, *values):
        for value in values:
            self.line(python=f"see(('{value}', {value.name}))")
            self.scope.append(value)
            self.values.append(value)
            self.in_loops += [value] if self._loops else []
        return values[0]

    def emit(self, ir, python, shape=(), bits=BITS, keep=True):
        value = self.fresh(shape, bits)
        self.line(f"{value} = {ir}", f"{value.name} = {python}")
        return self.shown(value) if keep else value

    @contextmanager
    def nested(self, loop=False):
        outer = list(self.scope)
        self._indent, self._loops = self._indent + 1, self._loops + loop
        yield
        self._indent, self._loops, self.scope = self._indent - 1, self._loops - loop, outer

    def pick(self, shape=None):
        fitting = [v for v in self.scope if v.bits == BITS and shape in (None, v.shape)]
        recent = fitting[-3:] if self.dice.random() < 0.6 else fitting
        return self.dice.choice(recent) if fitting else self.splat(shape)

    def constant(self, shape=(), choices=(0, 1, 2, 2, 3, 4, 4, -1, -4, 6)):
        number, like = self.dice.choice(choices), Var("", shape)
        literal = f"dense<{number}>" if shape else number
        ir = f"arith.constant {literal} : {like.type}"
        return self.emit(ir, (number,) * like.size, shape, keep=False)

    def splat(self, shape):
        source = self.pick(())
        return (
            self.rearrange("splat", source, shape, [0] * Var("", shape).size) if shape else source
        )

    def partner(self, shape):
        return self.dice.choice([self.constant, self.splat, self.pick])(shape)

    def rearrange(self, op, source, shape, places, attrs=""):
        ir = f"tt.{op} {source}{attrs} : {source.type} -> {Var('', shape).type}"
        return self.emit(ir, f"moved({tuple(places)}, {source.name})", shape)

    def convert(self, op, source, bits):
        ir = f"arith.{op} {source} : {source.type} to {source._replace(bits=bits).type}"
        python = f"cast('{op}', {source.bits}, {bits}, {source.name})"
        return self.emit(ir, python, source.shape, bits)

    def apply(self, op, left, right, flag="", hint=None):
        operands = f"{BITS}, {left.name}, {right.name}"
        if op in ("addi", "subi", "muli"):
            self.line(python=f"wraps(overflows('{op}', {operands}))")
        hints = ", ".join(f"tt.{k} = dense<{n}> : tensor<1xi32>" for k, n in (hint or {}).items())
        extra = (flag and f" overflow<{flag}>") + (hints and f" {{{hints}}}")
        ir = f"arith.{op} {left}, {right}{extra} : {left.type}"
        value = self.emit(ir, f"binary('{op}', '{flag}', {operands})", left.shape)
        if hint:
            self.line(python=f"assume(has({value.name}, {value.shape}, {BITS}, 0, **{hint}))")
        return value

    def compare(self, predicate, left, right):
        ir = f"arith.cmpi {predicate}, {left}, {right} : {left.type}"
        python = f"compare('{predicate}', {BITS}, {left.name}, {right.name})"
        return self.emit(ir, python, left.shape, 1)

    def test(self, shape=()):
        operands = self.dice.sample([self.pick(shape), self.partner(shape)], 2)
        return self.compare(self.dice.choice(PREDICATES), *operands)

    def choose(self, test, yes, no):
        ir = f"arith.select {test}, {yes}, {no} : {test.type}, {yes.type}"
        return self.emit(ir, f"select({test.name}, {yes.name}, {no.name})", yes.shape)

    def block(self, steps, depth):
        plain = [self.binary] * 9 + [self.select, self.guarded, self.cast, self.move, self.premise]
        control = [self.branch, self.counted, self.counted, self.repeat, self.repeat, self.call]
        control += [self.leave, self.loop_with_break] if self._indent == 1 else []
        for _ in range(steps):
            if self.dice.random() < (0.25, 0.12, 0)[min(depth, 2)]:
                self.dice.choice(control)(depth + 1)
            else:
                self.dice.choice(plain)()

    def binary(self, source=None):
        dice, source = self.dice, source or self.pick()
        op, shape = dice.choice(COMMON if dice.random() < 0.8 else RARE), source.shape
        divides = op.startswith("sh") or "div" in op or "rem" in op
        easy = divides and dice.random() < 0.65
        other = self.constant(shape, (1, 2, 2, 3)) if easy else self.partner(shape)
        flag, hint = "", None
        if op in ("addi", "subi", "muli", "shli") and dice.random() < 0.1:
            flag = dice.choice(["nsw", "nsw", "nuw"])
        elif len(shape) < 2 and dice.random() < 0.06:
            runs = [{"contiguity": 2}, {"constancy": 2}, {"contiguity": 2, "divisibility": 2}]
            hint = dice.choice(runs) if shape else {"divisibility": 2}
        return self.apply(op, *[source, other][:: dice.choice([1, 1, 1, 1, -1])], flag, hint)

    def select(self):
        source = self.pick()
        test = self.test(self.dice.choice([source.shape, ()]))
        self.choose(test, source, self.partner(source.shape))

    def guarded(self):
        """Poison that a select may discard."""
        self.features.add("guarded poison")
        source, kind = self.pick(), self.dice.randrange(4)
        shape = source.shape
        if kind < 2:
            test = self.compare("ult", source, self.constant(shape, (BITS, BITS, 2, 6)))
            risky = self.apply(self.dice.choice(["shli", "shrui"]), self.partner(shape), source)
        elif kind == 2:
            test = self.test(shape)
            risky = self.apply(
                "addi", source, self.partner(shape), self.dice.choice(["nsw", "nuw"])
            )
        else:
            test = self.test(self.dice.choice([shape, ()]))
            risky = self.emit(
                f"ub.poison : {source.type}", (None,) * source.size, shape, keep=False
            )
        self.choose(test, risky, self.partner(shape))

    def cast(self):
        source, grow = self.pick(), self.dice.choice(["extsi", "extui"])
        if self.dice.random() < 0.5:
            self.convert("trunci", self.convert(grow, source, 2 * BITS), BITS)
        else:
            self.convert(grow, self.convert("trunci", source, self.dice.choice([1, 3])), BITS)

    def move(self):
        source = self.pick()
        shape, places = source.shape, range(source.size)
        if not shape:
            self.splat((SIZE,))
        elif len(shape) == 1 and (shape[0] != SIZE or self.dice.random() < 0.3):
            self.rearrange("reshape", source, (2, shape[0] // 2), places)
        elif len(shape) == 1:
            axis = self.dice.randrange(2)
            thin, attrs = ((1, SIZE), (SIZE, 1))[axis], f" {{axis = {axis} : i32}}"
            source = self.rearrange("expand_dims", source, thin, places, attrs)
            spread = [divmod(at, SIZE)[1 - axis] for at in range(SIZE**2)]
            self.rearrange("broadcast", source, (SIZE, SIZE), spread)
        elif self.dice.random() < 0.5:
            turned = [at % shape[0] * shape[1] + at // shape[0] for at in places]
            self.rearrange("trans", source, shape[::-1], turned, " {order = array<i32: 1, 0>}")
        else:
            self.rearrange("reshape", source, (source.size,), places)

    def premise(self, source=None):
        source = source or self.pick(())
        if source.shape or self.dice.random() < 0.5:
            self.apply(self.dice.choice(["divsi", "remui"]), self.partner(source.shape), source)
        else:
            test = self.compare(self.dice.choice(PREDICATES), source, self.partner(()))
            self.line(f"llvm.intr.assume {test} : i1", f"assume({test.name}[0])")

    def memory(self):
        """Two loads of one address. Gives what they may read: the same, unless a write is between."""
        pure = self.dice.random() < 0.3
        self.features |= set() if pure else {"impure op"}
        first = self.emit(f"tt.load %p : {POINTER}", "b[:1]", bits=2)
        write = f"{self.fresh()} = {self.dice.choice(WRITES).replace('PURE', str(pure).lower())}"
        self.line(f"scf.if {self.test()} {{\n{write}\n}}" if self.dice.random() < 0.3 else write)
        second = self.emit(f"tt.load %p : {POINTER}", "b[1:]", bits=2)
        self.apply("subi", self.convert("extsi", first, BITS), self.convert("extsi", second, BITS))
        return [(x, y) for x in range(-2, 2) for y in range(-2, 2) if x == y or not pure]

    def body(self, shape, depth, carried=None):
        """Some ops, and the value that they hand on."""
        self.block(self.dice.randint(1, 2), depth)
        roll = self.dice.random() if carried else 1
        if roll < 0.35:
            return self.apply(self.dice.choice(["addi", "subi"]), carried, self.partner(shape))
        return self.binary(carried) if roll < 0.7 else self.pick(shape)

    def after_loop(self, *results):
        self.shown(*results)
        if self.dice.random() < 0.4:
            self.features.add("premise after a loop")
            self.premise(self.dice.choice(results))

    def start(self):
        shape = self.pick().shape
        return self.constant(shape, (0, 0, 4, 1)) if self.dice.random() < 0.4 else self.pick(shape)

    def branch(self, depth):
        result, test = self.fresh(self.pick().shape), self.test()
        opening = f"{result} = scf.if {test} -> ({result.type}) {{", f"if branch({test.name}):"
        for ir, python in (opening, ("} else {", "else:")):
            self.line(ir, python)
            with self.nested():
                value = self.body(result.shape, depth)
                self.line(f"scf.yield {value} : {value.type}", f"{result.name} = {value.name}")
        self.line("}")
        self.shown(result)

    def counted(self, depth):
        start, unsigned = self.start(), self.dice.random() < 0.35
        self.features |= {"unsigned loop"} if unsigned else set()
        low = self.partner(())
        high = self.pick(()) if self.dice.random() < 0.7 else self.constant((), (3, 6, -2))
        step = self.constant((), (1, 1, 2, 4)) if self.dice.random() < 0.93 else self.pick(())
        result, counter, carried = self.fresh(start.shape), self.fresh(), self.fresh(start.shape)
        self.line(python=f"{result.name} = {start.name}")
        self.line(
            f"{result} = scf.for {'unsigned ' * unsigned}{counter} = {low} to {high} step {step} "
            f"iter_args({carried} = {start}) -> ({start.type}) : {INT} {{",
            f"for {counter.name} in counting({low.name}, {high.name}, {step.name}, {BITS}, {unsigned}):",
        )
        with self.nested(loop=True):
            self.line(python=f"{carried.name} = {result.name}")
            self.shown(counter, carried)
            value = self.body(start.shape, depth, carried)
            self.line(f"scf.yield {value} : {value.type}\n}}", f"{result.name} = {value.name}")
        self.after_loop(result)

    @contextmanager
    def forever(self, carried, starts):
        """Python's side of a loop without a count."""
        states, names = self.fresh().name, ", ".join(each.name for each in carried)
        self.line(python=f"{states}, {names} = set(), {', '.join(each.name for each in starts)}")
        self.line(python="while True:")
        with self.nested(loop=True):
            self.line(python=f"revisit({states}, ({names}))")
            self.shown(*carried)
            yield

    def counts(self):
        """The start, test, bound and step of a counter. Most such loops always end."""
        predicate, steps = self.dice.choice(
            [("slt", (1,))] * 3
            + [("sgt", (-1,)), ("ult", (1,)), ("ne", (1, 3, 2)), ("slt", (2, 3))]
        )
        start = self.constant((), (0, 0, 0, 1, 4)) if self.dice.random() < 0.7 else self.pick(())
        return start, predicate, self.pick(()), self.constant((), steps)

    def repeat(self, depth):
        self.features.add("while")
        start, (first, predicate, bound, step) = self.start(), self.counts()
        count, value, inner, carried = (self.fresh(s) for s in [(), start.shape] * 2)
        result, types = self.fresh(), f"{INT}, {start.type}"
        starts = f"{count} = {first}, {value} = {start}"
        self.line(f"{result}:2 = scf.while ({starts}) : ({types}) -> ({types}) {{")
        with self.forever((count, value), (first, start)):
            more = self.compare(predicate, count, bound)
            self.line(
                f"scf.condition({more}) {count}, {value} : {types}\n}} do {{",
                f"if not branch({more.name}): break",
            )
            self.line(
                f"^bb0({inner}: {INT}, {carried}: {start.type}):",
                f"{inner.name}, {carried.name} = {count.name}, {value.name}",
            )
            del self.scope[-3:]
            self.shown(carried, inner)
            new, following = self.body(start.shape, depth, carried), self.apply("addi", inner, step)
            self.line(
                f"scf.yield {following}, {new} : {types}\n}}",
                f"{count.name}, {value.name} = {following.name}, {new.name}",
            )
        self.after_loop(
            *(
                self.emit(
                    f"arith.ori {result}#{n}, {result}#{n} : {v.type}", v.name, v.shape, keep=False
                )
                for n, v in enumerate((count, value))
            )
        )

    def loop_with_break(self, depth):
        self.features.add("early exit")
        start, (first, predicate, bound, step) = self.start(), self.counts()
        count, value, result = self.fresh(), self.fresh(start.shape), self.fresh(start.shape)
        head, end, types = f"^head{count.name}", f"^end{count.name}", f"{INT}, {start.type}"
        self.line(f"cf.br {head}({first}, {start} : {types})")
        self.line(f"{head}({count}: {INT}, {value}: {start.type}):")

        def go_on(test, leaving):
            label = f"^on{test.name}"
            self.line(python=f"{result.name} = {leaving.name}")
            self.line(
                f"cf.cond_br {test}, {label}, {end}({leaving} : {start.type})\n{label}:",
                f"if not branch({test.name}): break",
            )

        with self.forever((count, value), (first, start)):
            go_on(self.compare(predicate, count, bound), value)
            new = self.body(start.shape, depth, value)
            go_on(self.test(), new)
            following = self.apply("addi", count, step)
            self.line(
                f"cf.br {head}({following}, {new} : {types})",
                f"{count.name}, {value.name} = {following.name}, {new.name}",
            )
        self.line(f"{end}({result}: {start.type}):")
        self.after_loop(result)

    def leave(self, depth):
        self.features.add("early exit")
        test = self.test()
        self.line(
            f"cf.cond_br {test}, ^out{test.name}, ^on{test.name}\n"
            f"^out{test.name}:\ntt.return\n^on{test.name}:",
            f"if branch({test.name}): return",
        )

    def call(self, depth):
        """The callee returns early or late."""
        passed = self.pick(()), self.pick()
        callee, type_ = f"g{self.fresh().name}", passed[1].type
        scalar, other = (self.fresh(each.shape) for each in passed)
        caller, self._ir = self._ir, []
        self.line(python=f"def {callee}({scalar.name}, {other.name}):")
        with self.nested():
            self.scope = [scalar, other]
            test = self.test()
            opening = f"cf.cond_br {test}, ^early, ^late\n^early:", f"if branch({test.name}):"
            for ir, python in (opening, ("^late:", "else:")):
                self.line(ir, python)
                with self.nested():
                    value = self.body(other.shape, depth + 1)
                    self.line(f"tt.return {value} : {type_}", f"return {value.name}")
        signature = f"@{callee}({scalar}: {INT}, {other}: {type_}) -> {type_}"
        body, self._ir = "\n".join(self._ir), caller
        self._helpers.append(
            f"tt.func private {signature} attributes {{noinline = true}} {{\n{body}\n}}\n"
        )
        self.emit(
            f"tt.call @{callee}({passed[0]}, {passed[1]}) : ({INT}, {type_}) -> {type_}",
            f"{callee}({passed[0].name}, {passed[1].name})",
            other.shape,
        )

"""Seeded random kernels over small integers, with branches, loops and calls."""

import random

from ttsolve.ir.text.inherent import PREDICATES

COMMON = "addi addi addi subi muli muli divsi remsi divui remui andi ori xori".split()
RARE = "shli shrsi shrui minsi maxsi minui maxui ceildivsi ceildivui floordivsi".split()


def spelt(shape, element):
    return f"tensor<{''.join(f'{n}x' for n in shape)}{element}>" if shape else element


class Writer:
    """`%a` and `%b` are the only inputs, unless `memory` adds pointers and loads."""

    def __init__(self, seed, bits=4, size=4, memory=False, premises=True):
        self.dice = random.Random(seed)
        self.bits, self.size, self.memory, self.premises = bits, size, memory, premises
        self.int = f"i{bits}"
        self.lines, self.helpers, self.count = [], [], 0
        self.scope = [("%a", (), self.int), ("%b", (), self.int)]

    def kernel(self, steps=10):
        hints = [self.dice.choice(["", "", *self.divisors()]) for _ in "ab"]
        arguments = f"%a: {self.int}{hints[0]}, %b: {self.int}{hints[1]}"
        lanes = f"tt.make_range {{start = 0 : i32, end = {self.size} : i32}} : {spelt((self.size,), 'i32')}"
        lanes = self.emit(lanes, (self.size,), "i32", keep=self.bits == 32)
        if self.bits != 32:
            self.convert("arith.trunci", lanes, (self.size,), self.int)
        if self.memory:
            arguments += f", %p: !tt.ptr<{self.int}> {{tt.divisibility = 16 : i32}}"
        self.emit(
            f"arith.addi {self.scope[-1][0]}, {self.splat((self.size,))[0]} : {self.line}",
            (self.size,),
            self.int,
        )
        self.block(steps, depth=0)
        body = "\n".join(self.lines)
        return f"module {{\ntt.func public @f({arguments}) {{\n{body}\ntt.return\n}}\n{''.join(self.helpers)}}}\n"

    @property
    def line(self):
        return spelt((self.size,), self.int)

    def divisors(self):
        return [f" {{tt.divisibility = {n} : i32}}" for n in (2, self.size, self.size)]

    def name(self):
        self.count += 1
        return f"%v{self.count}"

    def emit(self, text, shape, element, keep=True):
        value = (self.name(), shape, element)
        self.lines.append(f"{value[0]} = {text}")
        if keep:
            self.scope.append(value)
        return value

    def convert(self, op, source, shape, element, attrs=""):
        arrow = "to" if op.startswith("arith") else "->"
        types = f"{spelt(*source[1:])} {arrow} {spelt(shape, element)}"
        return self.emit(f"{op} {source[0]}{attrs} : {types}", shape, element)

    def pick(self, shape=None, element=None):
        fitting = [v for v in self.scope if v[2] == (element or self.int) and shape in (None, v[1])]
        return (
            self.dice.choice(fitting[-3:] if self.dice.random() < 0.6 else fitting)
            if fitting
            else None
        )

    def constant(self, shape, choices=(0, 1, 2, 2, 3, 4, 4, -1, -4, 6)):
        number = self.dice.choice(choices)
        literal = f"dense<{number}>" if shape else number
        return self.emit(
            f"arith.constant {literal} : {spelt(shape, self.int)}", shape, self.int, keep=False
        )

    def splat(self, shape):
        return self.convert("tt.splat", self.pick(()), shape, self.int) if shape else self.pick(())

    def partner(self, shape):
        return self.dice.choice([self.constant, self.splat, self.pick])(shape) or self.splat(shape)

    def test(self, shape):
        operands = [self.pick(shape) or self.splat(shape), self.partner(shape)]
        self.dice.shuffle(operands)
        text = f"{self.dice.choice(PREDICATES)}, {operands[0][0]}, {operands[1][0]}"
        return self.emit(f"arith.cmpi {text} : {spelt(shape, self.int)}", shape, "i1")

    def block(self, steps, depth):
        kinds = [self.binary] * 9 + [self.select, self.select, self.cast, self.move, self.move]
        kinds += [self.assume] * self.premises + [self.access] * 3 * self.memory
        control = [self.branch, self.loop, self.loop, self.repeat, self.call] if depth < 2 else []
        for _ in range(steps):
            if control and self.dice.random() < 0.17:
                self.dice.choice(control)(depth + 1)
            else:
                self.dice.choice(kinds)()

    def binary(self):
        name, shape, _ = self.pick()
        op = self.dice.choice(COMMON if self.dice.random() < 0.75 else RARE)
        divides = op.startswith("sh") or "div" in op or "rem" in op
        other = (
            self.constant(shape, (1, 2, 2, 3))
            if divides and self.dice.random() < 0.5
            else self.partner(shape)
        )
        operands = [name, other[0]][:: self.dice.choice([1, 1, 1, -1])]
        extra = ""
        if self.premises and op in ("addi", "subi", "muli", "shli") and self.dice.random() < 0.1:
            extra = f" overflow<{self.dice.choice(['nsw', 'nsw', 'nuw'])}>"
        elif self.premises and len(shape) < 2 and self.dice.random() < 0.06:
            field = self.dice.choice(
                ["contiguity", "divisibility", "constancy"] if shape else ["divisibility"]
            )
            extra = f" {{tt.{field} = dense<2> : tensor<1xi32>}}"
        self.emit(
            f"arith.{op} {', '.join(operands)}{extra} : {spelt(shape, self.int)}", shape, self.int
        )

    def select(self):
        name, shape, _ = self.pick()
        test, other = self.test(self.dice.choice([shape, ()])), self.partner(shape)
        types = f"{spelt(test[1], 'i1')}, {spelt(shape, self.int)}"
        self.emit(f"arith.select {test[0]}, {name}, {other[0]} : {types}", shape, self.int)

    def cast(self):
        source = self.pick()
        grow, wide = self.dice.choice(["arith.extsi", "arith.extui"]), f"i{2 * self.bits}"
        if self.dice.random() < 0.5:
            self.convert(
                "arith.trunci", self.convert(grow, source, source[1], wide), source[1], self.int
            )
        else:
            narrow = self.dice.choice(["i1", f"i{self.bits - 1}"])
            self.convert(
                grow, self.convert("arith.trunci", source, source[1], narrow), source[1], self.int
            )

    def move(self):
        source = self.pick()
        shape = source[1]
        if not shape:
            self.splat((self.size,))
        elif len(shape) == 1 and self.dice.random() < 0.3:
            self.convert(
                "tt.reshape",
                source,
                self.dice.choice([(2, shape[0] // 2), (shape[0] // 2, 2)]),
                self.int,
            )
        elif len(shape) == 1 and shape[0] == self.size:
            axis = self.dice.randrange(2)
            thin = (1, *shape) if axis == 0 else (*shape, 1)
            source = self.convert(
                "tt.expand_dims", source, thin, self.int, f" {{axis = {axis} : i32}}"
            )
            self.convert("tt.broadcast", source, (self.size, self.size), self.int)
        elif len(shape) == 2 and self.dice.random() < 0.5:
            self.convert("tt.trans", source, shape[::-1], self.int, " {order = array<i32: 1, 0>}")
        elif len(shape) == 2:
            self.convert("tt.reshape", source, (shape[0] * shape[1],), self.int)

    def assume(self):
        self.lines.append(f"llvm.intr.assume {self.test(())[0]} : i1")

    def access(self):
        name, shape, _ = self.pick()
        element = f"!tt.ptr<{self.int}>"
        base = self.pick(shape, element) or ("%p", (), element)
        base = self.convert("tt.splat", base, shape, element) if base[1] != shape else base
        types = spelt(shape, element)
        pointer = self.emit(
            f"tt.addptr {base[0]}, {name} : {types}, {spelt(shape, self.int)}", shape, element
        )
        if self.dice.random() < 0.3:
            self.convert(
                "tt.bitcast", pointer, shape, f"!tt.ptr<{self.dice.choice(['i8', 'i64', 'f32'])}>"
            )
            self.convert(
                "tt.int_to_ptr",
                self.convert("tt.ptr_to_int", pointer, shape, "i64"),
                shape,
                element,
            )
        operands = [pointer, self.test(shape), self.partner(shape)][: self.dice.randint(1, 3)]
        self.emit(f"tt.load {', '.join(v[0] for v in operands)} : {types}", shape, self.int)

    def region(self, inputs, shape, depth, ending):
        outer = list(self.scope)
        self.scope += inputs
        self.block(self.dice.randint(1, 3), depth)
        result = self.pick(shape) or self.splat(shape)
        if inputs and self.dice.random() < 0.5:
            increment = self.dice.choice([v for v in outer if v[1:] == result[1:]] or [result])
            text = f"arith.{self.dice.choice(['addi', 'subi'])} {inputs[-1][0]}, {increment[0]} : {spelt(shape, self.int)}"
            result = self.emit(text, shape, self.int)
        self.lines.append(ending.format(result[0]))
        self.scope = outer

    def branch(self, depth):
        shape, test, result = self.pick()[1], self.test(()), self.name()
        type_ = spelt(shape, self.int)
        self.lines.append(f"{result} = scf.if {test[0]} -> ({type_}) {{")
        self.region([], shape, depth, f"scf.yield {{}} : {type_}\n}}}} else {{{{")
        self.region([], shape, depth, f"scf.yield {{}} : {type_}\n}}}}")
        self.scope.append((result, shape, self.int))

    def loop(self, depth):
        start, shape, _ = self.pick()
        low, step = self.partner(())[0], self.constant((), (1, 2, 2, 4))[0]
        high = self.pick(())[0] if self.dice.random() < 0.7 else self.constant((), (3, 6))[0]
        result, counter, carried = self.name(), self.name(), self.name()
        type_ = spelt(shape, self.int)
        self.lines.append(
            f"{result} = scf.for {counter} = {low} to {high} step {step} "
            f"iter_args({carried} = {start}) -> ({type_}) : {self.int} {{"
        )
        inputs = [(counter, (), self.int), (carried, shape, self.int)]
        self.region(inputs, shape, depth, f"scf.yield {{}} : {type_}\n}}}}")
        self.scope.append((result, shape, self.int))

    def repeat(self, depth):
        """A `while` loop that counts down, so that it ends."""
        (start, shape, _), count, one = self.pick(), self.pick(())[0], self.constant((), (1,))[0]
        result, left, value, more, rest, carried, fewer = (self.name() for _ in range(7))
        types = f"{self.int}, {spelt(shape, self.int)}"
        self.lines += [
            f"{result}:2 = scf.while ({left} = {count}, {value} = {start}) : ({types}) -> ({types}) {{",
            f"{more} = arith.cmpi sgt, {left}, {one} : {self.int}",
            f"scf.condition({more}) {left}, {value} : {types}\n}} do {{",
            f"^bb0({rest}: {self.int}, {carried}: {spelt(shape, self.int)}):",
            f"{fewer} = arith.subi {rest}, {one} : {self.int}",
        ]
        inputs = [(rest, (), self.int), (carried, shape, self.int)]
        self.region(inputs, shape, depth, f"scf.yield {fewer}, {{}} : {types}\n}}}}")
        self.scope.append((f"{result}#1", shape, self.int))

    def call(self, depth):
        """The callee returns early or late, by `cf` branches."""
        scalar, (name, shape, _) = self.pick(())[0], self.pick()
        callee, type_ = f"g{self.name()[1:]}", spelt(shape, self.int)
        saved = self.lines, self.scope, self.memory
        inputs = [("%s", (), self.int), ("%t", shape, self.int)]
        self.lines, self.scope, self.memory = [], list(inputs), False
        self.lines.append(f"cf.cond_br {self.test(())[0]}, ^early, ^late\n^early:")
        self.region([], shape, depth + 1, f"tt.return {{}} : {type_}\n^late:")
        self.region([], shape, depth + 1, f"tt.return {{}} : {type_}")
        signature = (
            f"@{callee}(%s: {self.int}, %t: {type_}) -> {type_} attributes {{noinline = true}}"
        )
        self.helpers.append(f"tt.func private {signature} {{\n" + "\n".join(self.lines) + "\n}\n")
        self.lines, self.scope, self.memory = saved
        self.emit(
            f"tt.call @{callee}({scalar}, {name}) : ({self.int}, {type_}) -> {type_}",
            shape,
            self.int,
        )

"""Random layouts, ops and programs, spelt for a given release of Triton."""

import math
import random

SMEM = "#ttg.shared_memory"
TMEM = "#ttng.tensor_memory"


def module(body, arguments="", warps=4, ctas=1, target="cuda:90", lanes=32):
    return (
        f'module attributes {{"ttg.num-ctas" = {ctas} : i32, "ttg.num-warps" = {warps} : i32, '
        f'ttg.target = "{target}", "ttg.threads-per-warp" = {lanes} : i32}} {{\n'
        f"tt.func public @kernel({arguments}) {{\n{body}\ntt.return\n}}\n}}\n"
    )


def tensor(shape, element, layout):
    return f"tensor<{'x'.join(map(str, shape))}x{element}, {layout}>"


class Generator:
    lanes = 32

    def __init__(self, seed, release):
        self.rng = rng = random.Random(seed)
        self.release = tuple(int(part) for part in release.split(".")[:2])
        self.warps = rng.choice([1, 2, 4, 4, 8, 8, 16])
        self.ctas = rng.choice([1, 1, 1, 1, 2, 4])
        self.capability = rng.choice([90, 100] if self.ctas > 1 else [80, 90, 100])

    def module(self, body, arguments=""):
        return module(body, arguments, self.warps, self.ctas, self.target, self.lanes)

    @property
    def target(self):
        return f"cuda:{self.capability}"

    @property
    def lane_bits(self):
        return self.lanes.bit_length() - 1

    def factors(self, total, rank):
        parts = [1] * rank
        while math.prod(parts) < total:
            parts[self.rng.randrange(rank)] *= 2
        return parts

    def cta_layout(self, split):
        """`split` gives the CTAs along each dimension."""
        rank = len(split)
        if self.ctas == 1:
            return ""
        if self.release < (3, 6):
            return f", CTAsPerCGA = {split}, CTASplitNum = {split}, CTAOrder = {list(range(rank))}"
        steps = [
            [(1 << bit) * (at == dim) for at in range(rank)]
            for dim in range(rank)
            for bit in range(split[dim].bit_length() - 1)
        ]
        return f", CGALayout = {steps}"

    def blocked(self, split):
        rank = len(split)
        sizes = self.factors(self.rng.choice([1, 2, 4, 8, 16]), rank)
        return (
            f"#ttg.blocked<{{sizePerThread = {sizes}, threadsPerWarp = {self.factors(self.lanes, rank)}, "
            f"warpsPerCTA = {self.factors(self.warps, rank)}, "
            f"order = {self.rng.sample(range(rank), rank)}{self.cta_layout(split)}}}>"
        )

    def mma(self, split, version):
        rank = len(split)
        warps, instruction = self.factors(self.warps, rank), [1] * (rank - 2) + [16, 8]
        if version == 3:
            warps = self.factors(self.warps // 4, 2)
            warps[0] *= 4
            instruction = [16, self.rng.choice([8, 16, 64, 128]), 16]
        return (
            f"#ttg.nvidia_mma<{{versionMajor = {version}, versionMinor = 0, "
            f"warpsPerCTA = {warps}{self.cta_layout(split)}, instrShape = {instruction}}}>"
        )

    def bits(self, shape):
        """The bases of a linear layout, by level, with copies where the tensor is too small."""
        rank = len(shape)
        bits = [
            [(1 << bit) * (at == dim) for at in range(rank)]
            for dim in range(rank)
            for bit in range(shape[dim].bit_length() - 1)
        ]
        threads = self.lane_bits + self.warps.bit_length() - 1
        bits += [[0] * rank] * max(threads - len(bits), self.rng.choice([0, 0, 0, 1]))
        self.rng.shuffle(bits)
        return bits

    def linear(self, bits):
        threads = self.lane_bits + self.warps.bit_length() - 1
        return f"#ttg.linear<{{register = {bits[threads:]}, lane = {bits[: self.lane_bits]}, warp = {bits[self.lane_bits : threads]}, block = []}}>"

    def layout(self, shape, split):
        rank, rng = len(shape), self.rng
        kinds = ["blocked", "blocked", "slice"] + ["linear"] * (self.ctas == 1)
        kind = rng.choice(kinds + ["mma", "operand"] * (rank > 1))
        version = 3 if rank == 2 and self.warps >= 4 and rng.random() < 0.5 else 2
        if kind == "slice":
            dim = rng.randint(0, rank)
            wider = [*split[:dim], 1, *split[dim:]]
            is_mma = rank == 1 and rng.random() < 0.5
            return f"#ttg.slice<{{dim = {dim}, parent = {self.mma(wider, 2) if is_mma else self.blocked(wider)}}}>"
        if kind == "operand":
            index, width = (
                rng.randrange(2) * (version == 2),
                rng.choice([1, 2, 4, 8][: 6 - version]),
            )
            return f"#ttg.dot_op<{{opIdx = {index}, parent = {self.mma(split, version)}, kWidth = {width}}}>"
        if kind == "linear":
            return self.linear(self.bits(shape))
        return self.mma(split, version) if kind == "mma" else self.blocked(split)

    def shape(self):
        rank = self.rng.choice([1, 2, 2, 2, 3])
        split = self.factors(self.ctas, rank)
        sizes = self.factors(2 ** self.rng.randint(3, 14), rank)
        return [size * ctas for size, ctas in zip(sizes, split, strict=True)], split

    def element(self):
        return self.rng.choice(["i1", "i8", "f16", "f16", "f32", "f32", "i64"])

    def conversion(self):
        (shape, split), element, rng = self.shape(), self.element(), self.rng
        layouts = [
            self.layout(shape, split),
            self.layout(
                shape, split if rng.random() < 0.7 else self.factors(self.ctas, len(shape))
            ),
        ]
        if self.ctas == 1 and rng.random() < 0.3:  # near misses, where shuffles may do
            bits = self.bits(shape)
            layouts[0] = self.linear(bits)
            warps = range(self.lane_bits, self.lane_bits + self.warps.bit_length() - 1)
            in_warp = [at for at in range(len(bits)) if at not in warps]
            for _ in range(rng.randint(1, 4)):
                one, other = rng.sample(in_warp, 2)
                bits[one], bits[other] = bits[other], bits[one]
            layouts[1] = self.linear(bits)
        source, target = (tensor(shape, element, layout) for layout in layouts)
        return self.module(f"%y = ttg.convert_layout %x : {source} -> {target}", f"%x: {source}")

    def combining(self, name):
        (shape, split), rng = self.shape(), self.rng
        layout = self.blocked(split) if name == "scan" else self.layout(shape, split)
        axis, elements = (
            rng.randrange(len(shape)),
            [self.element() for _ in range(rng.choice([1, 1, 2]))],
        )
        inputs = outputs = [tensor(shape, element, layout) for element in elements]
        if name == "reduce":
            rest, sliced = (
                shape[:axis] + shape[axis + 1 :],
                f"#ttg.slice<{{dim = {axis}, parent = {layout}}}>",
            )
            outputs = [tensor(rest, element, sliced) if rest else element for element in elements]
        count = range(len(elements))
        body = (
            f'%y:{len(elements)} = "tt.{name}"({", ".join(f"%x{at}" for at in count)}) '
            f"<{{axis = {axis} : i32{', reverse = false' * (name == 'scan')}}}> ({{\n"
            f"^bb0({', '.join(f'%{side}{at}: {elements[at]}' for side in 'ab' for at in count)}):\n"
            f"tt.{name}.return {', '.join(f'%a{at}' for at in count)} : {', '.join(elements)}\n"
            f"}}) : ({', '.join(inputs)}) -> ({', '.join(outputs)})"
        )
        return self.module(body, ", ".join(f"%x{at}: {inputs[at]}" for at in count))

    def reduce(self):
        return self.combining("reduce")

    def scan(self):
        return self.combining("scan")

    def gather(self):
        (shape, split), element = self.shape(), self.element()
        layout, axis = self.layout(shape, split), self.rng.randrange(len(shape))
        other = layout if self.rng.random() < 0.7 else self.layout(shape, split)
        source, indices = tensor(shape, element, layout), tensor(shape, "i32", other)
        body = f"%y = tt.gather %x[%i] {{axis = {axis} : i32}} : ({source}, {indices}) -> {tensor(shape, element, other)}"
        return self.module(body, f"%x: {source}, %i: {indices}")

    def histogram(self):
        source, bins = (
            tensor([2 ** self.rng.randint(2, 10)], "i32", self.blocked([self.ctas])) for _ in "ab"
        )
        return self.module(f"%y = tt.histogram %x : {source} -> {bins}", f"%x: {source}")

    def atomic(self):
        (shape, split), element = self.shape(), self.rng.choice(["i32", "i64"])
        pointer, value = f"!tt.ptr<{element}>", element
        if self.rng.random() < 0.8:
            layout = self.layout(shape, split)
            pointer, value = tensor(shape, pointer, layout), tensor(shape, element, layout)
        body = f"%y = tt.atomic_rmw add, acq_rel, gpu, %p, %x : ({pointer}, {value}) -> {value}"
        body += f"\ntt.store %p, %y : {pointer}" * (self.rng.random() < 0.8)
        return self.module(body, f"%p: {pointer}, %x: {value}")

    def tmem_encoding(self, m, n, unpacked=False):
        packing = (
            f"unpacked = {str(unpacked).lower()}"
            if self.release < (3, 6)
            else f"colStride = {1 + unpacked}"
        )
        return f"#ttng.tensor_memory_encoding<blockM = {m}, blockN = {n}, {packing}>"

    def tmem_tile(self):
        """A shape, an element type and an encoding."""
        rng = self.rng
        if rng.random() < 0.2:
            return (
                [rng.choice([32, 64, 128, 256]), rng.choice([1, 2, 4, 8, 16])],
                "i8",
                "#ttng.tensor_memory_scales_encoding<>",
            )
        m, n, element = (
            rng.choice([64, 128]),
            rng.choice([16, 32, 64, 128]),
            rng.choice(["f32", "f32", "f16", "f16", "f8E4M3FN"]),
        )
        unpacked = (
            rng.random() < 0.5 if element == "f16" else element == "f32" and self.release < (3, 6)
        )
        return (
            [m * rng.choice([1, 1, 2]), n * rng.choice([1, 1, 2])],
            element,
            self.tmem_encoding(m, n, unpacked),
        )

    def program(self):
        """Buffers of both kinds, with views and scratch, in random nested control flow."""
        self.warps, self.ctas, self.capability = 4, 1, 100
        return self.module(
            _Program(self).block([], 0), f"%c: i1, %d: i1, %i: i32, %j: i32, %t: {_Program.SOURCE}"
        )


def memdesc(shape, element, encoding, space=TMEM, whole=""):
    return (
        f"!ttg.memdesc<{'x'.join(map(str, shape))}x{element}, {encoding}, {space}, mutable{whole}>"
    )


class _Program:
    SOURCE = tensor(
        [32, 32],
        "f32",
        "#ttg.blocked<{sizePerThread = [1, 4], threadsPerWarp = [4, 8], warpsPerCTA = [4, 1], order = [1, 0]}>",
    )

    def __init__(self, generator):
        self.generator, self.rng, self.count = generator, generator.rng, 0
        self.halves = {}

    def fresh(self):
        self.count += 1
        return f"%v{self.count}"

    def block(self, visible, depth, kinds=None):
        """`visible` holds the (name, type) of the buffers in scope, and grows."""
        kinds = kinds or ["shared"] * 3 + ["tmem"] * 2 + ["use"] * 4 + [
            "scratch",
            "view",
            "select",
        ] + ["nested"] * 3 * (depth < 3)
        steps = self.rng.randint(2, 16 if depth == 0 else 5)
        return "\n".join(
            getattr(self, self.rng.choice(kinds))(visible, depth) for _ in range(steps)
        )

    def define(self, visible, type_, op):
        """Each value is used at once, or Triton would remove it before it allocates."""
        visible.append((self.fresh(), type_))
        return f"{visible[-1][0]} = {op}\n{self.use(visible[-1:], 0)}"

    def shared(self, visible, depth):
        encoding = self.rng.choice([
            "#ttg.swizzled_shared<{vec = 1, perPhase = 1, maxPhase = 1, order = [1, 0]}>",
            "#ttg.nvmma_shared<{swizzlingByteWidth = 64, transposed = false, elementBitWidth = 16}>",
        ])  # fmt: skip
        shape = (
            [self.rng.choice([8, 16, 64]), 32]
            if "nvmma" in encoding
            else [self.rng.choice([1, 2, 16, 32]), 16]
        )
        type_ = memdesc(shape, "f16", encoding, SMEM)
        return self.define(visible, type_, f"ttg.local_alloc : () -> {type_}")

    def tmem(self, visible, depth):
        generator = self.generator
        if self.rng.random() < 0.5:
            type_ = memdesc(*generator.tmem_tile())
        else:
            n, old = self.rng.choice([32, 64]), generator.release < (3, 6)
            type_ = memdesc([128, n], "f32", generator.tmem_encoding(128, n, old))
            new = generator.release >= (3, 8)
            half = memdesc(
                [128, n // 2],
                "f32",
                generator.tmem_encoding(128, n if new else n // 2, old),
                whole=f", 128x{n}" * (generator.release > (3, 4)),
            )
            self.halves[type_] = half, n // 2
        return self.define(visible, type_, f"ttng.tmem_alloc : () -> {type_}")

    def use(self, visible, depth):
        if not visible:
            return ""
        name, type_ = self.rng.choice(visible)
        if SMEM in type_:
            return f"ttg.local_dealloc {name} : {type_}"
        seen = self.fresh()
        return f'{seen} = builtin.unrealized_conversion_cast {name} : {type_} to i1\ntt.assert {seen}, "" : i1'

    def scratch(self, visible, depth):
        target = tensor([32, 32], "f32", self.generator.blocked([1, 1]))
        converted = self.fresh()
        return f'{converted} = ttg.convert_layout %t : {self.SOURCE} -> {target}\ntt.print "" {{hex = false, isSigned = array<i32: 0>}} : {converted} : {target}'

    def view(self, visible, depth):
        sliceable = [one for one in visible if one[1] in self.halves]
        if not sliceable:
            return ""
        name, type_ = self.rng.choice(sliceable)
        half, width = self.halves[type_]
        key = "offset" if self.generator.release >= (3, 9) else "N"
        return self.define(
            visible,
            half,
            f"ttng.tmem_subslice {name} {{{key} = {self.rng.choice([0, width])} : i32}} : {type_} -> {half}",
        )

    def alike(self, visible, type_):
        return self.rng.choice([name for name, its in visible if its == type_])

    def select(self, visible, depth):
        if not visible or self.generator.release < (3, 8):
            return ""
        name, type_ = self.rng.choice(visible)
        return self.define(
            visible, type_, f"arith.select %d, {name}, {self.alike(visible, type_)} : {type_}"
        )

    def nested(self, visible, depth):
        if not visible:
            return ""
        (first, type_), kind = (
            self.rng.choice(visible),
            self.rng.choice(["for", "if", "while", "plain if"]),
        )

        def region(*arguments, end="scf.yield"):
            inside = visible + [(argument, type_) for argument in arguments]
            return f"{self.block(inside, depth + 1)}\n{end} {self.alike(inside, type_)} : {type_}"

        if kind == "plain if":
            return f"scf.if %c {{\n{self.block(list(visible), depth + 1)}\n}}"
        carried, again = self.fresh(), self.fresh()
        if kind == "for":
            op = f"scf.for {again} = %i to %j step %i iter_args({carried} = {first}) -> ({type_}) : i32 {{\n{region(carried)}\n}}"
        elif kind == "if":
            op = f"scf.if %c -> ({type_}) {{\n{region()}\n}} else {{\n{region()}\n}}"
        else:
            op = (
                f"scf.while ({carried} = {first}) : ({type_}) -> {type_} {{\n{region(carried, end='scf.condition(%c)')}\n}} "
                f"do {{\n^bb0({again}: {type_}):\n{region(again)}\n}}"
            )
        return self.define(visible, type_, op)


class AmdGenerator(Generator):
    target = None

    def __init__(self, seed, release):
        super().__init__(seed, release)
        cores = {"gfx90a": 2, "gfx942": 3, "gfx950": 4, "gfx1100": 1, "gfx1201": 2, "gfx1250": 3}
        arch = self.rng.choice(list(cores)[: 6 if self.release >= (3, 6) else 5])
        self.target, self.version = f"hip:{arch}", cores[arch]
        self.ctas, self.lanes = 1, 64 if arch.startswith("gfx9") else 32

    def mma(self, split, version):
        rank, rng = len(split), self.rng
        warps, flag = self.factors(self.warps, rank), rng.choice(["true", "false"])
        tiles = [1] * (rank - 2) + rng.choices([1, 1, 1, 2], k=2)
        tiling = f"warpsPerCTA = {warps}" + f", tilesPerWarp = {tiles}" * (
            self.release >= (3, 6) and rank == 2
        )
        if self.lanes == 64:
            size = rng.choice([[16, 16, 16], [32, 32, 8]])[: 3 if self.release >= (3, 6) else 2]
            version = f"version = {self.version}"
            if self.release < (3, 5):
                version = f"versionMajor = {self.version}, versionMinor = 0"
            return f"#ttg.amd_mfma<{{{version}, {tiling}, instrShape = {size}, isTransposed = {flag}}}>"
        if self.release >= (3, 7):
            bases = {"register": [], "warp": []}
            for dim in reversed(range(rank)):
                for bit in range((tiles[dim] * warps[dim]).bit_length() - 1):
                    level = "register" if 1 << bit < tiles[dim] else "warp"
                    bases[level].append([(1 << bit) * (at == dim) for at in range(rank)])
            spelt = ", ".join(f"{level} = {each}" for level, each in bases.items())
            tiling = f"rank = {rank}, " * (rank != 2) + f"ctaLayout = {{{spelt}}}"
        depth = ", instrShape = [16, 16, 32]" * (self.version == 3)
        return f"#ttg.amd_wmma<{{version = {self.version}, isTranspose = {flag}, {tiling}{depth}}}>"

    def shape(self):
        """Before 3.7, WMMA takes no matrix smaller than its instruction."""
        shape, split = super().shape()
        least = 16 if self.lanes == 32 else 1
        return [*shape[:-2], *(max(size, least) for size in shape[-2:])], split

    def layout(self, shape, split):
        if len(shape) == 1 or self.rng.random() < 0.7:
            while "dot_op" in (layout := super().layout(shape, split)):
                pass
            return layout
        width = self.rng.choice([4, 8, 16] if self.lanes == 64 else [8, 16])
        parent = self.mma(split, None)
        return (
            f"#ttg.dot_op<{{opIdx = {self.rng.randrange(2)}, parent = {parent}, kWidth = {width}}}>"
        )

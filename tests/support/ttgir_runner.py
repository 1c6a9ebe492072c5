"""Run one block of final Hopper TTGIR with numpy, to compare what two builds of a kernel store.

It knows nothing of schedules. Floats are doubles, layouts are ignored, and asynchronous work is done
when it is issued. A partition runs until an mbarrier stops it, the producers first, so they are as
far ahead as they can be. Memory that was never written holds a function of its address.
"""

from functools import reduce

import numpy as np

from ttsolve.ir.attributes import Dense
from ttsolve.ir.core import Function
from ttsolve.ir.types import MemDescType, PointerType, TensorDescType, is_integer, pointee

ARGUMENT_BITS = 40
PLAIN = {
    "addi addf": np.add, "subi subf": np.subtract, "muli mulf": np.multiply, "divf": np.divide,
    "andi": np.bitwise_and, "ori": np.bitwise_or, "xori": np.bitwise_xor, "negf": np.negative,
    "maxsi maxnumf maximumf": np.fmax, "minsi minnumf minimumf": np.fmin, "absf absi": np.abs,
    "shli": np.left_shift, "shrsi": np.right_shift, "remsi": np.fmod, "select": np.where,
    "exp": np.exp, "exp2": np.exp2, "log": np.log, "log2": np.log2, "sqrt": np.sqrt,
    "fma": lambda a, b, c: a * b + c, "divsi": lambda a, b: (a - np.fmod(a, b)) // b,
    "ceildivsi": lambda a, b: -(-a // b),
    "fptosi": np.nan_to_num, "dot warp_group_dot": lambda a, b, c, on=1: a @ b + (c if on else 0),
    "extf truncf extsi trunci sitofp fp_to_fp splat broadcast convert_layout local_load int_to_ptr "
    "ptr_to_int": np.copy,
}  # fmt: skip
PLAIN = {name: function for names, function in PLAIN.items() for name in names.split()}
UNSIGNED = {
    "divui": np.floor_divide, "remui": np.remainder, "shrui": np.right_shift, "minui": np.minimum,
    "maxui": np.maximum, "extui": np.copy, "uitofp": np.copy,
}  # fmt: skip
COMPARE = {
    "eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "gt": np.greater,
    "ge": np.greater_equal,
}  # fmt: skip
PASSED_ON = "unrealized_conversion_cast extractvalue ptrtoint warp_group_dot_wait".split()
WITHOUT_EFFECT = (
    "barrier local_barrier fence_async_shared async_commit_group async_wait async_tma_store_wait "
    "local_dealloc inval_barrier tensormap_fenceproxy_acquire assume assert"
).split()


class Deadlock(Exception):
    pass


class TooLong(Exception):
    pass


class Mbarrier:
    def __init__(self, count):
        self.count, self.arrived, self.bytes, self.phase = count, 0, 0, 0

    def signal(self, arrivals=0, expected=0):
        self.arrived, self.bytes = self.arrived + arrivals, self.bytes + expected
        if self.arrived == self.count and not self.bytes:
            self.arrived, self.phase = 0, self.phase ^ 1

    def wait(self, parity):
        while self.phase == parity:
            yield


def typed(value, type_):
    if not (is_integer(type_) or isinstance(type_.scalar, PointerType)):
        return np.broadcast_to(np.asarray(value, np.float64), type_.shape)
    value, spare = np.asarray(value).astype(np.int64), 64 - type_.bits
    return np.broadcast_to(value & 1 if type_.bits == 1 else value << spare >> spare, type_.shape)


def unsigned(value, type_):
    return value.astype(np.uint64) & np.uint64(2**type_.bits - 1)


class Memory:
    def __init__(self):
        self.written = {}

    def load(self, addresses, element):
        """Indices rise slowly, so that they can be offsets, lengths or the ends of sequences."""
        scrambled = (addresses * 2654435761 + (addresses >> 13) * 40503) % 65521
        value = scrambled / 65521 / 2 - 0.25
        if is_integer(element):
            place = addresses % 2**ARGUMENT_BITS // element.bytes
            value = scrambled if element.bits < 32 else place * 67 % 401
        if self.written:
            pairs = zip(addresses.ravel().tolist(), np.ravel(value).tolist(), strict=True)
            value = np.reshape([self.written.get(*pair) for pair in pairs], addresses.shape)
        return value

    def store(self, addresses, values, mask=True):
        mask = np.broadcast_to(np.asarray(mask, bool), addresses.shape)
        self.written.update(zip(addresses[mask].tolist(), values[mask].tolist(), strict=True))


class Runner:
    def __init__(self, block, most_trips):
        self.block, self.trips_left, self.steps = block, most_trips, 0
        self.memory, self.values, self.descriptors = Memory(), {}, {}

    def run(self, block, arguments):
        """A generator that yields while it waits, and returns what the block gives."""
        self.values.update(zip(block.args, arguments, strict=True))
        for op in block.ops:
            self.steps += 1
            operands = [self.values[value] for value in op.operands]
            if op.successors:
                taken = op.successors[0 if op.name == "cf.br" or operands[0] else 1]
                return (yield from self.run(taken.block, [self.values[x] for x in taken.args]))
            if op is block.terminator:
                return operands
            results = yield from self.execute(op, op.name.rpartition(".")[2], operands)
            self.values.update(zip(op.results, results or [None] * len(op.results), strict=True))

    def execute(self, op, name, operands):
        text = op.attrs.get("asm_string", "")
        if name == "for":
            start, stop, step, *carried = operands
            for counter in range(start, stop, step):
                self.trips_left -= 1
                if self.trips_left < 0:
                    raise TooLong
                carried = yield from self.run(op.body, [np.int64(counter), *carried])
            return carried
        if name == "while":
            test, body = (region.blocks[0] for region in op.regions)
            while (tested := (yield from self.run(test, operands)))[0]:
                operands = yield from self.run(body, tested[1:])
            return tested[1:]
        if name == "call":
            return (yield from self.run(Function(op.function).callee(op).op.body, operands))
        if name == "if":
            arms = op.regions[:1] if operands[0] else op.regions[1:]
            blocks = [block for arm in arms for block in arm.blocks]
            return (yield from self.run(blocks[0], [])) if blocks else None
        if name == "warp_specialize":
            others = [self.run(region.blocks[0], operands) for region in op.regions[1:]]
            return self.take_turns([*others, self.run(op.body, [])])
        if name == "wait_barrier" or "try_wait" in text:
            if len(operands) < 3 or not is_integer(op.operands[2].type) or operands[2]:
                yield from operands[0].item().wait(operands[1])
        elif "mbarrier.arrive" in text:
            operands[0].item().signal(op.num_warps)
            yield  # so that the slot is overwritten as soon as it may be
        elif name in PASSED_ON:
            return operands
        elif hasattr(self, name):
            return getattr(self, name)(op, *operands)
        elif name not in WITHOUT_EFFECT:
            return [typed(self.compute(op, name, operands), op.result.type)]

    def take_turns(self, partitions):
        waiting, given = list(partitions), None
        while waiting:
            before = self.steps
            for partition in list(waiting):
                try:
                    next(partition)
                except StopIteration as end:
                    waiting.remove(partition)
                    given = end.value if partition is partitions[-1] else given
            if waiting and self.steps == before:
                raise Deadlock
        return given

    def compute(self, op, name, operands):
        attrs, types = op.attrs, [value.type for value in op.operands]
        if name in UNSIGNED:
            return UNSIGNED[name](*map(unsigned, operands, types))
        if name == "cmpi" and attrs["predicate"][0] == "u":
            operands = list(map(unsigned, operands, types))
        if name in ("cmpi", "cmpf"):
            return COMPARE[attrs["predicate"][-2:]](*operands)
        if name == "constant":
            value = attrs["value"]
            is_table = isinstance(value, Dense) and len(value.values) > 1
            return np.reshape(getattr(value, "values", value), op.result.type.shape * is_table)
        if name == "addptr":
            return operands[0] + operands[1] * pointee(types[0]).bytes
        if name == "make_range":
            return np.arange(attrs["start"], attrs["end"])
        if name in ("expand_dims", "reshape", "unsplat"):
            return np.reshape(operands[0], op.result.type.shape)
        if name == "join":
            return np.stack(operands, -1)
        if name == "trans":
            return operands[0].transpose(attrs["order"])
        if name in ("get_program_id", "get_num_programs"):
            return self.block[attrs["axis"]] + (name == "get_num_programs") * 2
        if attrs.get("asm_string") == "" or (name == "bitcast" and pointee(types[0])):
            return operands[0]
        if name in PLAIN:
            return PLAIN[name](*operands)
        if attrs.get("asm_string", "").startswith("shr.u32 $0, $1, 31"):
            return unsigned(operands[0], types[0]) >> np.uint64(31)
        if op.name.startswith("math.") or name == "bitcast" or attrs.get("pure"):
            return np.sin(sum((at + 1.5) * each for at, each in enumerate(operands)))  # any will do
        raise NotImplementedError(op.name)

    def combined(self, op, left, right):
        """The region of a reduction or scan, on whole slices."""
        known = dict(zip(op.body.args, (*left, *right), strict=True))
        for inner in op.body.ops[:-1]:
            operands = [known.get(value, self.values.get(value)) for value in inner.operands]
            known[inner.result] = self.compute(inner, inner.name.rpartition(".")[2], operands)
        return [known[value] for value in op.body.terminator.operands]

    def reduce(self, op, *tiles):
        tiles = [np.moveaxis(tile, op.attrs["axis"], 0) for tile in tiles]
        while len(tiles[0]) > 1:
            tiles = self.combined(op, [x[::2] for x in tiles], [x[1::2] for x in tiles])
        return [typed(x[0], result.type) for x, result in zip(tiles, op.results, strict=True)]

    def scan(self, op, tile):
        order = -1 if op.attrs["reverse"] else 1
        first, *others = np.moveaxis(tile, op.attrs["axis"], 0)[::order]
        sums = [first]
        for each in others:
            sums += self.combined(op, sums[-1:], [each])
        return [np.moveaxis(np.array(sums[::order]), 0, op.attrs["axis"])]

    def load(self, op, addresses, mask=1, other=0):
        value = self.memory.load(addresses, op.result.type.scalar)
        return [typed(np.where(mask, value, other), op.result.type)]

    def store(self, op, addresses, values, mask=True):
        self.memory.store(addresses, values, mask)

    def atomic_rmw(self, op, addresses, values, mask=True):
        """Any of them is taken to add."""
        old = self.load(op, addresses, mask)
        self.memory.store(addresses, np.asarray(old[0] + values), mask)
        return old

    def local_alloc(self, op, value=None):
        type_ = op.result.type
        if value is not None:
            return [value.copy()]
        return [np.full(type_.shape, np.nan, object if type_.shape[-1:] == (1,) else float)]

    def local_store(self, op, value, buffer):
        buffer[...] = value

    def memdesc_index(self, op, buffer, index):
        return [buffer[int(index)] if buffer.ndim > 1 else buffer[int(index) :][:1]]

    def memdesc_trans(self, op, buffer):
        return [buffer.transpose(op.attrs["order"])]

    def async_copy_global_to_local(self, op, addresses, buffer, mask=1, other=0):
        element = op.operands[1].type.scalar
        buffer[...] = np.where(
            mask, typed(self.memory.load(addresses, element), op.operands[1].type), other
        )

    def init_barrier(self, op, barrier):
        barrier[...] = Mbarrier(op.attrs["count"])

    def barrier_expect(self, op, barrier, is_on):
        if is_on:
            barrier.item().signal(1, op.attrs["size"])

    def async_copy_mbarrier_arrive(self, op, barrier):
        barrier.item().signal(32 * op.num_warps)

    def global_scratch_alloc(self, op):
        self.descriptors[place := len(self.descriptors) + 1] = None
        return [np.int64(place)]

    def tensormap_create(self, op, place, *fields):
        self.descriptors[int(place)] = sum((at + 1) * int(x) for at, x in enumerate(fields))

    def reinterpret_tensor_descriptor(self, op, place):
        return [np.int64(self.descriptors[int(place)])]

    def tma_addresses(self, descriptor, corner, tile):
        places = np.indices(tile.shape).reshape(tile.ndim, -1)
        places = [*[0] * (len(corner) - tile.ndim), *places]
        offset = reduce(lambda x, y: x * 4099 + y, map(np.add, corner, places))
        return (descriptor + 8 * offset).reshape(tile.shape)

    def async_tma_copy_global_to_local(self, op, descriptor, *rest):
        *corner, tile, barrier, is_on = rest
        type_ = op.operands[-3].type
        assert isinstance(type_, MemDescType)
        if is_on:
            addresses = self.tma_addresses(descriptor, corner, tile)
            tile[...] = typed(self.memory.load(addresses, type_.scalar), type_)
            barrier.item().signal(0, -type_.bytes)

    def async_tma_copy_local_to_global(self, op, descriptor, *rest):
        *corner, tile = rest
        self.memory.store(self.tma_addresses(descriptor, corner, tile), tile)


def stored_by(function, integer, block=(1, 0, 0), most_trips=400):
    """The value at each address that the block writes. `integer` is each such argument."""
    arguments = []
    for at, argument in enumerate(function.args):
        if isinstance(argument.type, PointerType | TensorDescType):
            arguments.append(np.int64(at + 1 << ARGUMENT_BITS))
        else:
            value = integer if is_integer(argument.type) else 0.3
            arguments.append(typed(value, argument.type))
    runner = Runner(block, most_trips)
    with np.errstate(all="ignore"):
        runner.take_turns([runner.run(function.op.body, arguments)])
    return runner.memory.written


def is_same(one, other):
    """But for the order in which a dot adds."""
    if one.keys() != other.keys():
        return False
    pairs = np.array([(one[address], other[address]) for address in one]).reshape(-1, 2).T
    return np.allclose(*pairs, rtol=1e-9, atol=1e-12, equal_nan=True)

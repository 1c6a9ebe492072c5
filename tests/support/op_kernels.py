"""A kernel for each kind of loop that the expander takes, and a way to its schedule.

All have one signature. `n` rows of `b` and `c` are valid, and a trip takes 64 of them.
"""

import random

import triton
import triton.language as tl

from ttsolve import Options
from ttsolve.analyses.schedule import op_comparison
from ttsolve.encodings.schedule import ScheduleModel
from ttsolve.inputs.in_memory import from_jit
from ttsolve.solver.budget import Budget
from ttsolve.solver.schedule.body_search import SolvedBody
from ttsolve.solver.schedule.op_search import SolvedKernel
from ttsolve.solver.schedule.search import minimise
from ttsolve.solver.status import Limit

STEP = tl.constexpr(64)


@triton.jit
def _tile(base, top, ROWS: tl.constexpr):
    return base + (top + tl.arange(0, ROWS))[:, None] * 64 + tl.arange(0, 64)


@triton.jit
def _rows(base, top, n):
    return tl.load(_tile(base, top, 64), (top + tl.arange(0, 64))[:, None] < n, other=0.0)


@triton.jit
def _own(base):
    return _tile(base, tl.program_id(0) * 128, 128)


@triton.jit
def _start():
    total, mass = tl.zeros((128, 64), tl.float32), tl.full((128,), 1.0, tl.float32)
    return total, mass, tl.zeros((128,), tl.float32)


@triton.jit
def _attend(total, mass, peak, scores, values):
    higher = tl.maximum(peak, tl.max(scores, 1))
    weights, shrink = tl.exp2(scores - higher[:, None]), tl.exp2(peak - higher)
    total = tl.dot(weights.to(values.dtype), values, total * shrink[:, None])
    return total, mass * shrink + tl.sum(weights, 1), higher


@triton.jit
def masked(a, b, c, index, out, n):
    query, (total, mass, peak) = tl.load(_own(a)), _start()
    for top in range(0, n, STEP):
        scores = tl.dot(query, _rows(b, top, n).T)
        scores = tl.where(top + tl.arange(0, 64) < n, scores, -1e4)
        total, mass, peak = _attend(total, mass, peak, scores, _rows(c, top, n))
    tl.store(_own(out), total / mass[:, None])


@triton.jit
def descriptors(a, b, c, index, out, n):
    keys = tl.make_tensor_descriptor(b, [max(n, 1), 64], [64, 1], [64, 64])
    values = tl.make_tensor_descriptor(c, [max(n, 1), 64], [64, 1], [64, 64])
    queries = tl.make_tensor_descriptor(a, [128 * tl.num_programs(0), 64], [64, 1], [128, 64])
    query, (total, mass, peak) = queries.load([128 * tl.program_id(0), 0]), _start()
    for top in range(0, n, STEP):
        scores = tl.dot(query, keys.load([top, 0]).T)
        total, mass, peak = _attend(total, mass, peak, scores, values.load([top, 0]))
    tl.store(_own(out), total / mass[:, None])


@triton.jit
def descriptor_and_pointer(a, b, c, index, out, n):
    keys = tl.make_tensor_descriptor(b, [max(n, 1), 64], [64, 1], [64, 64])
    query, (total, mass, peak) = tl.load(_own(a)), _start()
    for top in range(0, n, STEP):
        scores = tl.dot(query, keys.load([top, 0]).T)
        total, mass, peak = _attend(total, mass, peak, scores, _rows(c, top, n))
    tl.store(_own(out), total / mass[:, None])


@triton.jit
def carried_pointers(a, b, c, index, out, n):
    left, right, total = _own(a), _tile(b, 0, 64), tl.zeros((128, 64), tl.float32)
    for top in range(0, n, STEP):
        valid = tl.arange(0, 64)[:, None] < n - top
        total = tl.dot(tl.load(left), tl.load(right, valid, other=0.0), total)
        left, right = left + 128 * 64, right + 64 * 64
    tl.store(_own(out), total)


@triton.jit
def paged(a, b, c, index, out, n):
    query, (total, mass, peak) = tl.load(_own(a)), _start()
    for step in range(tl.cdiv(n, STEP)):
        top = tl.load(index + tl.program_id(0) + step) // 64 * 64
        scores = tl.dot(query, tl.load(_tile(b, top, 64)).T)
        total, mass, peak = _attend(total, mass, peak, scores, tl.load(_tile(c, top, 64)))
    tl.store(_own(out), total / mass[:, None])


@triton.jit
def gathered_rows(a, b, c, index, out, n):
    query, (total, mass, peak) = tl.load(_own(a)), _start()
    for top in range(0, n, STEP):
        rows = top + tl.arange(0, 64)
        places = tl.load(index + rows, rows < n, other=0)[:, None] * 64 + tl.arange(0, 64)
        scores = tl.dot(query, tl.load(b + places).T)
        total, mass, peak = _attend(total, mass, peak, scores, tl.load(c + places))
    tl.store(_own(out), total / mass[:, None])


@triton.jit
def in_sequence(a, b, c, index, out, n):
    query, (total, mass, peak) = tl.load(_own(a)), _start()
    keys = _tile(b, 0, 64)
    for top in range(0, tl.program_id(0) % 5 * STEP, STEP):
        scores = tl.dot(query, tl.load(keys).T)
        total, mass, peak = _attend(total, mass, peak, scores, tl.load(_tile(c, top, 64)))
        keys += 64 * 64
    for top in range(0, n, STEP):
        scores = tl.where(top + tl.arange(0, 64) < n, tl.dot(query, tl.load(keys).T), -1e4)
        total, mass, peak = _attend(total, mass, peak, scores, _rows(c, top, n))
        keys += 64 * 64
    tl.store(_own(out), total / mass[:, None])


@triton.jit
def nested(a, b, c, index, out, n):
    for block in range(tl.program_id(0), 3 * tl.num_programs(0) - 7, tl.num_programs(0)):
        query, (total, mass, peak) = tl.load(_tile(a, block * 128, 128)), _start()
        for top in range(0, n, STEP):
            scores = tl.dot(query, _rows(b, top, n).T)
            total, mass, peak = _attend(total, mass, peak, scores, _rows(c, top, n))
        tl.store(_tile(out, block * 128, 128), total / mass[:, None])


@triton.jit
def with_a_branch(a, b, c, index, out, n):
    query, (total, mass, peak) = tl.load(_own(a)), _start()
    for top in range(0, n, STEP):
        scores = tl.dot(query, _rows(b, top, n).T)
        if top + STEP > n:
            scores = tl.where(top + tl.arange(0, 64) < n, tl.abs(scores), -1e4)
        total, mass, peak = _attend(total, mass, peak, scores, _rows(c, top, n))
    tl.store(_own(out), total / mass[:, None])


@triton.jit
def scaled_floats(a, b, c, index, out, n):
    total = tl.zeros((128, 64), tl.float32)
    for step in range(tl.cdiv(n, STEP)):
        scales = tl.load(index + step * 64 + tl.arange(0, 64)).to(tl.float32)
        left = tl.load(_own(a) + step * 128 * 64)
        total += tl.dot(left, _rows(b, step * 64, n).T) * scales
    tl.store(_own(out), total)


@triton.jit
def integers(a, b, c, index, out, n):
    first, second = tl.zeros((128, 64), tl.int32), tl.zeros((128, 64), tl.int32)
    for top in range(0, n, STEP):
        left = tl.load(_own(a) + top * 128)
        first = tl.dot(left, _rows(b, top, n).T, first, out_dtype=tl.int32)
        second = tl.dot(left, _rows(c, top, n).T, second, out_dtype=tl.int32)
    tl.store(_own(out), (first - 2 * second).to(tl.float32))


@triton.jit
def gradients(a, b, c, index, out, n):
    keys, values = tl.load(_own(a)), tl.load(_own(a) + 64)
    of_keys, of_values = tl.zeros((128, 64), tl.float32), tl.zeros((128, 64), tl.float32)
    for top in range(0, n, STEP):
        queries, upstream = _rows(b, top, n), _rows(c, top, n)
        shifts = tl.load(index + top + tl.arange(0, 64)).to(tl.float32) * 1e-3
        weights = tl.exp2(tl.dot(keys, queries.T) - shifts)
        of_values = tl.dot(weights.to(keys.dtype), upstream, of_values)
        slopes = weights * tl.dot(values, upstream.T)
        of_keys = tl.dot(slopes.to(keys.dtype), queries, of_keys)
    tl.store(_own(out), of_keys + of_values)


@triton.jit
def recurrent_state(a, b, c, index, out, n):
    """The state is a right operand, so it passes through shared memory. Each trip stores."""
    state = tl.load(_tile(c, 0, 64)).to(tl.float32)
    for step in range(tl.cdiv(n, STEP)):
        queries = tl.load(_own(a) + step * 128 * 64)
        result = tl.dot(queries, state.to(queries.dtype))
        tl.store(_own(out) + step % 3 * tl.num_programs(0) * 128 * 64, result)
        state = tl.dot(_rows(b, step * 64, n).T, _rows(c, step * 64, n), state * 0.5)


@triton.jit
def projected(a, b, c, index, out, n):
    """The weights are staged before the loop, and needed only after it."""
    weights, total = tl.load(_tile(c, 0, 64)), tl.zeros((128, 64), tl.float32)
    for top in range(0, n, STEP):
        total = tl.dot(tl.load(_own(a) + top * 128), _rows(b, top, n), total)
    tl.store(_own(out), tl.dot(total.to(weights.dtype), weights))


@triton.jit
def biased(a, b, c, index, out, n):
    """Its masked elements are not zeros."""
    query, (total, mass, peak) = tl.load(_own(a)), _start()
    for top in range(0, n, STEP):
        is_valid = top + tl.arange(0, 64) < n
        bias = tl.load(_own(a) + (top + 64) * 128, is_valid[None, :], other=float("-inf"))
        values = tl.load(_tile(c, top, 64), is_valid[:, None], other=1.0)
        scores = tl.dot(query, _rows(b, top, n).T) + bias
        total, mass, peak = _attend(total, mass, peak, scores, values)
    tl.store(_own(out), total / mass[:, None])


@triton.jit
def descriptor_and_store(a, b, c, index, out, n):
    keys = tl.make_tensor_descriptor(b, [max(n, 1), 64], [64, 1], [64, 64])
    query, total = tl.load(_own(a)), tl.zeros((128, 64), tl.float32)
    for top in range(0, n, STEP):
        weights = tl.exp2(tl.dot(query, keys.load([top, 0]).T))
        total = tl.dot(weights.to(query.dtype), _rows(c, top, n), total)
        tl.store(_own(out), total)


@triton.jit
def read_twice(a, b, c, index, out, n):
    """The weights pass through registers, for the dot and for a correction."""
    total, sums = tl.zeros((128, 64), tl.float32), tl.zeros((64, 64), tl.float32)
    for top in range(0, n, STEP):
        weights = tl.load(_tile(b, top, 64))
        sums += weights
        total = tl.dot(tl.load(_own(a) + top * 128).to(tl.float16), weights.to(tl.float16), total)
    tl.store(_own(out), total - tl.sum(sums, 0)[None, :])


KERNELS = {
    "masked": (masked, "fp16"),
    "descriptors": (descriptors, "bf16"),
    "descriptor_and_pointer": (descriptor_and_pointer, "fp16"),
    "carried_pointers": (carried_pointers, "bf16"),
    "paged": (paged, "fp16"),
    "gathered_rows": (gathered_rows, "fp16"),
    "in_sequence": (in_sequence, "fp16"),
    "nested": (nested, "fp16"),
    "with_a_branch": (with_a_branch, "fp16"),
    "scaled_floats": (scaled_floats, "fp8e4nv"),
    "integers": (integers, "i8"),
    "gradients": (gradients, "fp16"),
    "recurrent_state": (recurrent_state, "fp16"),
    "projected": (projected, "fp16"),
    "biased": (biased, "fp16"),
    "descriptor_and_store": (descriptor_and_store, "fp16"),
    "read_twice": (read_twice, "i8"),
}
OPTIONS = Options(search=("roles",), deterministic=True, gpu="h200", time_limit=2)


def signature_of(element):
    tiles = dict.fromkeys("abc", f"*{element}:16")
    return tiles | {"index": "*i32:16", "out": "*fp32:16", "n": "i32"}


def kernel_of(name, target="sm_90", options=OPTIONS):
    function, element = KERNELS[name]
    return from_jit(function, signature_of(element), {}, target, {"num_warps": 8}, options)


def best_plans(kernel):
    """The emitter, and for one block an SM the best plan without a producer and with one."""
    comparison = op_comparison(kernel, OPTIONS)
    search, plans = comparison.search, {}
    for setup in search.setups(with_roles=True):
        if setup.blocks == 1 and setup.has_producer not in plans:
            offered, likeliest = search.plans(search.solve(setup, Budget(OPTIONS.limit)).best)
            plans[setup.has_producer] = offered[likeliest]
    return comparison.emitter, [plans[False], plans[True]]


def random_plan(search, has_producer, seed):
    """One that keeps the model's rules, however slow it is. `None` if none is found at once."""
    seeded, bodies = random.Random(seed), {}
    setups = [x for x in search.setups(True) if (x.blocks, x.has_producer) == (1, has_producer)]
    if not setups:
        return None
    setup = seeded.choice(setups)
    for loop in search.tritons:
        model, problem = search.problem(setup, loop)
        encoded = ScheduleModel(problem)
        order = encoded.loops[0].order
        pairs = [seeded.sample(order.body, 2) for _ in order.body]
        goal = sum(seeded.randint(-3, 3) * stage for stage in order.stages.values())
        goal += sum(order.before(*sorted(pair)) * seeded.choice((-1, 1)) for pair in pairs)
        found = minimise(encoded, [goal], Budget(Limit(0.3, deterministic=True)), exact=False)
        if not found.schedule:
            return None
        bodies[loop] = SolvedBody(model, problem, found.schedule[0], found.score)
    offered, likeliest = search.plans(SolvedKernel(setup, bodies))
    return offered[likeliest]

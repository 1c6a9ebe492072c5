"""What each op takes and gives, as far as the analyses rely on it."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from ttsolve.ir import ops, types
from ttsolve.ir.attributes import Dense
from ttsolve.ir.core import Op, Value
from ttsolve.ir.errors import InputError
from ttsolve.ir.types import TOKEN, MemDescType, TensorDescType, TensorType, Type


def _each(dialect: str, names: str, value: str) -> dict[str, str]:
    return {f"{dialect}.{name}": value for name in names.split()}


# A signature is a pattern over one letter for each operand, then ">", then one for each result:
# b boolean, i integer, f float, p pointer, and capitals for their tensors; m shared memory,
# t tensor memory, d descriptor, k token, o anything else. The short names below are for sets.
_SETS = {"N": "[biBI]", "R": "[fF]", "C": "[bB]", "A": "[pP]", "V": "[bifpBIFP]", "T": "[BIFP]"}
_SAME_TYPE = {
    **_each("arith", "addi subi muli divsi divui remsi remui andi ori xori shli shrsi", "NN>N"),
    **_each("arith", "shrui minsi maxsi minui maxui ceildivsi ceildivui floordivsi", "NN>N"),
    **_each("arith", "addf subf mulf divf remf maxnumf minnumf maximumf minimumf", "RR>R"),
    "tt.mulhiui": "NN>N",
    "math.absi": "N>N",
}
_SAME_SHAPE = {
    **_SAME_TYPE,
    **_each("arith", "extsi extui trunci index_cast index_castui", "N>N"),
    **_each("arith", "extf truncf negf", "R>R"),
    **_each("arith", "sitofp uitofp", "N>R"),
    **_each("arith", "fptosi fptoui", "R>N"),
    **dict.fromkeys(("tt.bitcast", "arith.bitcast"), "V>V"),
    "arith.cmpi": "NN>C",
    "arith.cmpf": "RR>C",
    "tt.addptr": "AN>A",
    "tt.ptr_to_int": "A>N",
    "tt.int_to_ptr": "N>A",
    "ttg.convert_layout": "T>T",
}
_SIGNATURES = {
    **_SAME_SHAPE,
    **_each("tt", "broadcast expand_dims trans reshape", "T>T"),
    **_each("tt", "get_program_id get_num_programs", ">i"),
    **_each("tt", "cat join", "TT>T"),
    **_each("tt", "reduce scan", "T+>V+"),
    **_each("ttg", "memdesc_index memdesc_subview", "[mt]i+>[mt]"),
    **_each("ttg", "memdesc_subslice memdesc_trans memdesc_reshape memdesc_reinterpret", "m>m|t>t"),
    **_each("ttng", "init_barrier inval_barrier", "m>"),
    **_each("ttng", "async_tma_copy_global_to_local async_tma_gather", ".+m.*>"),
    "arith.constant": ">.",
    "arith.select": "C..>.",
    "llvm.intr.assume": "b.*>",
    "scf.for": "[bi]{3}.*>.*",
    "scf.if": "b>.*",
    "scf.condition": "b.*>",
    "cf.cond_br": "b.*>",
    "tt.make_range": ">I",
    "tt.splat": "V>T",
    "tt.unsplat": "T>[bifp]",
    "tt.split": "T>TT",
    "tt.gather": "TI>T",
    "tt.histogram": "IB?>I",
    "tt.load": "A(CV?)?>V",
    "tt.store": "AVC?>",
    "tt.atomic_rmw": "AVC?>V?",
    "tt.atomic_cas": "AVVC?>V?",
    "tt.dot": "TTT>T",
    "tt.dot_scaled": "T{3,5}>T",
    "tt.descriptor_load": "[dp]i*>T",
    "tt.descriptor_gather": "[dp]Ii>T",
    "tt.descriptor_store": "[dp]i*T>",
    "ttg.local_alloc": "T?>m",
    "ttg.local_load": "mk?>T",
    "ttg.local_store": "Tm>",
    "ttg.local_dealloc": "[mt]>",
    "ttg.async_copy_global_to_local": "PmB?T?>k?",
    "ttng.warp_group_dot": "(m|T)mTb?>T",
    "ttng.tmem_alloc": "T?>tk?",
    "ttng.tmem_load": "tk?>Tk?T?",
    "ttng.tmem_store": "Ttk?b>k?",
    "ttng.tmem_subslice": "t>t",
    "ttng.tc_gen5_mma": "[mt]m[mt]k?bb[mb]*>k?",
    "ttng.tc_gen5_mma_scaled": "[mt]mtk?[mt]{2}bb[mb]*>k?",
}
_PATTERNS = {name: text.translate(str.maketrans(_SETS)) for name, text in _SIGNATURES.items()}


def check_types(op: Op) -> None:
    values = op.operands + op.results
    if op.name in _PATTERNS:
        given = ">".join("".join(map(_letter, side)) for side in (op.operands, op.results))
        if not re.fullmatch(_PATTERNS[op.name], given):
            raise _unsuitable(op)
    if op.name in _SAME_SHAPE or op.name.startswith(("arith.", "math.")):
        shaped = values[1:] if op.name == "arith.select" and not values[0].type.shape else values
        if len({value.type.shape for value in shaped}) > 1:
            raise op.error(f"the operands and result of {op.name} differ in shape")
    if op.name in _SAME_TYPE and not alike(*values):
        raise op.error(f"the operands and result of {op.name} differ in type")
    if op.name in _RULES and not _RULES[op.name](op, *(value.type for value in values)):
        raise _unsuitable(op)


def _unsuitable(op: Op) -> InputError:
    spelt = (", ".join(_short(one.type) for one in side[:8]) for side in (op.operands, op.results))
    return op.error(f"the types ({') -> ('.join(spelt)}) do not suit this {op.name}")


def alike(*values: Value) -> bool:
    """Whether the types are the same but for layouts."""
    return _alike(*(value.type for value in values))


def _alike(first: Type, *others: Type) -> bool:
    return all(one is first or _essence(one) == _essence(first) for one in others)


def _essence(type_: Type) -> object:
    return type(type_), type_.shape, type_.bits, _letter_of(type_), _pointee_bits(type_)


def _pointee_bits(type_: Type) -> int | None:
    target = types.pointee(type_)
    return target.bits if target else None


def _letter(value: Value) -> str:
    return _letter_of(value.type)


def _letter_of(type_: Type) -> str:
    if isinstance(type_, MemDescType):
        return "t" if type_.in_tmem else "m"
    scalar = type_.scalar
    if isinstance(scalar, types.ScalarType):
        letter = "f" if not scalar.is_integer else "b" if scalar.width == 1 else "i"
    elif isinstance(scalar, types.PointerType):
        letter = "p"
    else:
        return "k" if type_ == TOKEN else "d" if isinstance(type_, TensorDescType) else "o"
    return letter.upper() if isinstance(type_, TensorType) else letter


def _short(type_: Type) -> str:
    name = "memdesc" if isinstance(type_, MemDescType) else "tensor"
    inside = "x".join([*map(str, type_.shape), str(type_.scalar).partition(",")[0]])
    return f"{name}<{inside}>" if type_.scalar is not type_ else inside


def _moves(source: Type, result: Type) -> bool:
    return _alike(source.scalar, result.scalar)


def _constant(op: Op, result: Type) -> bool:
    value = op.attrs["value"]
    elements = value.values if isinstance(value, Dense) else (value,)
    return (
        isinstance(value, Dense) == (result.scalar is not result or not result.bits)
        and (len(elements) in (1, result.elements) or not result.bits)
        and not (types.is_integer(result) and any(isinstance(one, float) for one in elements))
    )


def _broadcast(op: Op, source: Type, result: Type) -> bool:
    sizes = zip(source.shape, result.shape, strict=False)
    same_rank = len(source.shape) == len(result.shape)
    return _moves(source, result) and same_rank and all(one in (1, other) for one, other in sizes)


def _without(shape: Sequence[int], axis: int) -> tuple[int, ...] | None:
    return (*shape[:axis], *shape[axis + 1 :]) if 0 <= axis < len(shape) else None


def _expand_dims(op: Op, source: Type, result: Type) -> bool:
    same = _moves(source, result) and source.elements == result.elements
    return same and _without(result.shape, op.attrs["axis"]) == source.shape


def _trans(op: Op, source: Type, result: Type) -> bool:
    order = op.attrs["order"]
    if not all(type(axis) is int for axis in order) or sorted(order) != [*range(len(source.shape))]:
        return False
    return _moves(source, result) and tuple(source.shape[axis] for axis in order) == result.shape


def _reduction(op: Op, *all_types: Type) -> bool:
    sources, results = all_types[: len(op.operands)], all_types[len(op.operands) :]
    reduced = _without(sources[0].shape, op.attrs["axis"])
    shape = reduced if op.name == "tt.reduce" else sources[0].shape
    return (
        reduced is not None
        and len(sources) == len(results)
        and all(source.shape == sources[0].shape for source in sources)
        and all(result.shape == shape for result in results)
        and all(map(_moves, sources, results))
    )


def _gather(op: Op, source: Type, indices: Type, result: Type) -> bool:
    others = _without(source.shape, op.attrs["axis"])
    same = _moves(source, result) and indices.shape == result.shape
    return same and others is not None and others == _without(indices.shape, op.attrs["axis"])


def _access(op: Op, pointer: Type, *others: Type) -> bool:
    """A block pointer is one scalar for a whole tensor."""
    target = types.pointee(pointer)
    assert target
    if not all(other.shape == (target.shape or pointer.shape) for other in others):
        return False
    filled = op.name == "tt.load" and len(others) == 3
    return not filled or _alike(others[1], others[2])


def _dot(op: Op, left: Type, right: Type, total: Type, *_: Type) -> bool:
    return len(left.shape) == len(right.shape) == len(total.shape) >= 2


def _filled(op: Op, *both: Type) -> bool:
    """A tensor and the buffer that it is stored in, or loaded from."""
    buffer = next(one for one in both if isinstance(one, MemDescType))
    tensor = next((one for one in both if isinstance(one, TensorType)), buffer)
    return tensor.shape == buffer.shape


def _cast(op: Op, source: Type, result: Type) -> bool:
    return source.bits > result.bits if "trunc" in op.name else source.bits < result.bits


_RULES: dict[str, Callable[..., bool]] = {
    **dict.fromkeys(("arith.extsi", "arith.extui", "arith.trunci"), _cast),
    **dict.fromkeys(("tt.bitcast", "arith.bitcast"), lambda op, one, other: one.bits == other.bits),
    "tt.splat": lambda op, source, result: not source.shape and _moves(source, result),
    "ttg.convert_layout": lambda op, source, result: _moves(source, result),
    **dict.fromkeys(("tt.reduce", "tt.scan"), _reduction),
    **dict.fromkeys(("tt.load", "tt.store", "tt.atomic_rmw", "tt.atomic_cas"), _access),
    **dict.fromkeys(ops.DOTS - {"tt.dot_scaled"}, _dot),
    **dict.fromkeys(("ttg.local_load", "ttg.local_store", "ttg.local_alloc"), _filled),
    "arith.constant": _constant,
    "arith.cmpi": lambda op, left, right, result: _alike(left, right),
    "arith.select": lambda op, condition, *rest: _alike(*rest),
    "scf.for": lambda op, *bounds: _alike(*bounds[:3], op.body.args[0].type),
    "tt.addptr": lambda op, pointer, offset, result: _alike(pointer, result),
    "tt.make_range": lambda op, result: result.shape == (op.attrs["end"] - op.attrs["start"],),
    "tt.unsplat": lambda op, source, result: source.elements == 1 and _moves(source, result),
    "tt.broadcast": _broadcast,
    "tt.expand_dims": _expand_dims,
    "tt.trans": _trans,
    "tt.reshape": lambda op, one, other: _moves(one, other) and one.elements == other.elements,
    "tt.cat": lambda op, one, other, both: (
        _alike(one, other) and _moves(one, both) and both.elements == 2 * one.elements
    ),
    "tt.join": lambda op, one, other, both: (
        _alike(one, other) and _moves(one, both) and both.shape == (*one.shape, 2)
    ),
    "tt.split": lambda op, both, one, other: (
        _alike(one, other) and _moves(one, both) and both.shape == (*one.shape, 2)
    ),
    "tt.gather": _gather,
    "ttg.async_copy_global_to_local": lambda op, pointer, *others: all(
        other.shape == pointer.shape for other in others if other != TOKEN
    ),
}

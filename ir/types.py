"""Types of values. `str()` of each is MLIR that needs no alias."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, replace

from ttsolve.ir.attributes import DialectAttr

SCALAR_NAME = re.compile(r"[su]?i(\d{1,3})|(?:b|t)?f(\d{1,2})(?:E\w+)?|index")


class Type:
    """Scalars answer the questions asked of tensors as a tensor of rank 0 would."""

    shape: tuple[int, ...]
    encoding: DialectAttr | None

    @property
    def scalar(self) -> Type:
        """The type of one element."""
        return self

    @property
    def bits(self) -> int:
        """The width of one element; 0 for tokens and other types without one."""
        return 0

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes(self) -> int:
        return self.elements * max(self.bits, 8) // 8

    def with_scalar(self, scalar: Type) -> Type:
        return scalar


class _Unshaped(Type):
    shape = ()
    encoding = None


@dataclass(frozen=True)
class ScalarType(_Unshaped):
    name: str
    width: int

    @property
    def bits(self) -> int:
        return self.width

    @property
    def is_integer(self) -> bool:
        return "f" not in self.name

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class PointerType(_Unshaped):
    pointee: Type
    address_space: str = ""
    """Empty for global memory."""

    @property
    def bits(self) -> int:
        return 64

    def __str__(self) -> str:
        return f"!tt.ptr<{self.pointee}{self.address_space and ', '}{self.address_space}>"


@dataclass(frozen=True)
class _Shaped(Type):
    shape: tuple[int, ...]
    element: Type
    encoding: DialectAttr | None

    @property
    def scalar(self) -> Type:
        return self.element

    @property
    def bits(self) -> int:
        return self.element.bits

    def with_scalar(self, scalar: Type) -> Type:
        return replace(self, element=scalar)

    def _inside(self, *more: object) -> str:
        shaped = "".join(f"{size}x" for size in self.shape) + str(self.element)
        return ", ".join(str(part) for part in (shaped, self.encoding, *more) if part)


@dataclass(frozen=True)
class TensorType(_Shaped):
    def __str__(self) -> str:
        return f"tensor<{self._inside()}>"


@dataclass(frozen=True)
class MemDescType(_Shaped):
    """A buffer in shared or tensor memory, or a view of one whose whole is `alloc_shape`."""

    space: str
    mutable: bool
    alloc_shape: tuple[int, ...]

    @property
    def in_tmem(self) -> bool:
        return self.space == "ttng.tensor_memory"

    def __str__(self) -> str:
        whole = "x".join(map(str, self.alloc_shape)) if self.alloc_shape != self.shape else ""
        inside = self._inside(self.space and f"#{self.space}", self.mutable and "mutable", whole)
        return f"!ttg.memdesc<{inside}>"


@dataclass(frozen=True)
class TensorDescType(_Unshaped):
    """A TMA descriptor. Up to Triton 3.6 its block is spelt as a tensor."""

    block: TensorType
    spelt_as_tensor: bool

    @property
    def bits(self) -> int:
        return 64

    def __str__(self) -> str:
        block = str(self.block)
        return f"!tt.tensordesc{f'<{block}>' if self.spelt_as_tensor else block[len('tensor') :]}"


@dataclass(frozen=True)
class OpaqueType(_Unshaped):
    text: str

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class FunctionType:
    inputs: tuple[Type, ...]
    results: tuple[Type, ...]


I1 = ScalarType("i1", 1)
I32 = ScalarType("i32", 32)
I64 = ScalarType("i64", 64)
F32 = ScalarType("f32", 32)
INDEX = ScalarType("index", 64)
TOKEN = OpaqueType("!ttg.async.token")
UNKNOWN = OpaqueType("!unknown.type")


def is_integer(type_: Type) -> bool:
    """Whether this is an integer, or a tensor of them."""
    return isinstance(type_.scalar, ScalarType) and type_.scalar.is_integer


def pointee(type_: Type) -> Type | None:
    """What a pointer, or each pointer of a tensor, points to."""
    return type_.scalar.pointee if isinstance(type_.scalar, PointerType) else None

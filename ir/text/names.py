"""The names under which values are printed: their own, unless one in sight has it already."""

from __future__ import annotations

from itertools import count, groupby

from ttsolve.ir.core import Op, Value

UNNAMED = "%unnamed."


class Names:
    def __init__(self, root: Op) -> None:
        self._root = root
        self._names: dict[Value, str] = {}
        self._in_sight: dict[str, None] = {}
        self._reserved: set[str] = set()
        self._serial = count()
        self.defined_by: dict[Op, str] = {}
        """What stands before an op's `=`."""
        self._name_op(root)

    def __getitem__(self, value: Value) -> str:
        return self._names.get(value, value.name)

    def _name_op(self, op: Op) -> None:
        for region in op.regions:
            outside = len(self._in_sight)
            for block in region.blocks:
                for value in block.args:
                    self._names[value] = self._free(_stem(value))
                for inner in block.ops:
                    self._name_op(inner)
            while len(self._in_sight) > outside:
                self._in_sight.popitem()
        if not op.results or (op.result.name.startswith(UNNAMED) and not op.users):
            return
        groups = []
        for stem, grouped in groupby(op.results, _stem):
            name, values = self._free(stem), list(grouped)
            numbered = len(values) > 1 or "#" in values[0].name
            groups.append(f"{name}:{len(values)}" if numbered else name)
            for index, value in enumerate(values):
                self._names[value] = f"{name}#{index}" if numbered else name
        self.defined_by[op] = ", ".join(groups)

    def _free(self, wanted: str) -> str:
        name = wanted
        if name in self._in_sight or not name:
            self._reserved = self._reserved or set(map(_stem, self._root.values_inside()))
            stem = wanted if wanted[1:2].isalpha() else "%v"
            while name == wanted or name in self._reserved:
                name = f"{stem}_{next(self._serial)}"
        self._in_sight[name] = None
        return name


def _stem(value: Value) -> str:
    return value.name.partition("#")[0]

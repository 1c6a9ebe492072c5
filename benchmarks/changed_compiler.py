"""Changes to the installed Triton's pass lists, as a compiler engineer might make by mistake."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from triton._C.libtriton import ir
from triton.backends.nvidia.compiler import CUDABackend

from ttsolve.compiler import passes
from ttsolve.compiler.passes import ASSIGN_LATENCIES, SCHEDULE_LOOPS, Pass
from ttsolve.compiler.patching import replaced

PIPELINE = "add_pipeline"
Step = Pass | Callable[[Any], Any]
"""A pass, or a function from Triton's module to the one to go on with."""
Change = Callable[[list[Pass]], list[Step]]


def dropped(name: str) -> Change:
    return lambda steps: [one for one in steps if one.name != name]


def given(name: str, *args: Any) -> Change:
    return lambda steps: [replace(one, args=args) if one.name == name else one for one in steps]


def after(name: str, extra: Callable[[Any], Any]) -> Change:
    return lambda steps: [each for one in steps for each in (one, *[extra] * (one.name == name))]


def edited(name: str, pattern: str, replacement: Any) -> Change:
    """The IR is printed after that pass, edited, and parsed again."""

    def edit(module: Any) -> Any:
        return passes.parse(re.sub(pattern, replacement, str(module)), module.context)

    return after(name, edit)


def numbers(name: str, before: str, to: Callable[[int], int]) -> Change:
    return edited(name, rf"({before} = )(\d+)", lambda found: f"{found[1]}{to(int(found[2]))}")


def _wrap_early(module: Any) -> Any:
    """The counter of each ring goes back to 0 one slot too soon."""
    text = str(module)
    constants = dict(re.findall(r"(%\w+) = arith.constant (\d+) : i32", text))

    def lowered(found: re.Match[str]) -> str:
        slots = int(constants.get(found[3], 0))
        fewer = f"{found[1]}_fewer"
        line = f"{fewer} = arith.constant {slots - 1} : i32\n{found[1]}{found[2]}{fewer}"
        return line if slots > 1 else found[0]

    text = re.sub(r"(%\w+)( = arith.cmpi sge, %\w+, )(%\w+)", lowered, text)
    return passes.parse(text, module.context)


def _waste_shared_memory(module: Any) -> Any:
    total = module.get_int_attr("ttg.shared") + 8192
    module.set_attr("ttg.shared", ir.builder(module.context).get_int32_attr(total))
    return module


_LOAD_LATENCY = r"tt\.(?:descriptor_)?load .*tt\.latency"
_COPY_WAIT = r"ttg\.async_wait %.*num"
HARMFUL: dict[str, Change] = {
    "assign-latencies is given 1 stage": given(ASSIGN_LATENCIES, 1),
    "assign-latencies is dropped": dropped(ASSIGN_LATENCIES),
    "every latency is cut to 1": numbers(ASSIGN_LATENCIES, r"tt\.latency", lambda n: min(n, 1)),
    "every load runs 1 further ahead": numbers(ASSIGN_LATENCIES, _LOAD_LATENCY, lambda n: n + 1),
    "schedule-loops is dropped": dropped(SCHEDULE_LOOPS),
    "pipeline is dropped": dropped(PIPELINE),
    "every copy is waited for at once": numbers(PIPELINE, _COPY_WAIT, lambda n: 0),
    "copies are waited for too little": numbers(PIPELINE, _COPY_WAIT, lambda n: n + 2),
    "every wgmma is waited for at once": numbers(PIPELINE, "pendings", lambda n: 0),
    "rings wrap a slot early": after(PIPELINE, _wrap_early),
    "arguments lose their alignment": edited(
        "add_convert_to_ttgpuir", r"tt\.divisibility = 16", "tt.divisibility = 1"
    ),
    "coalesce is dropped": dropped("add_coalesce"),
    "remove-layout-conversions is dropped": dropped("add_remove_layout_conversions"),
    "the allocator wastes 8 KiB": after("add_allocate_shared_memory_nv", _waste_shared_memory),
}
HARMLESS: dict[str, Change] = {
    "nothing is changed": list,
    "the IR is printed and parsed again": edited(SCHEDULE_LOOPS, "$", ""),
    "every CSE runs twice": lambda steps: [
        each for one in steps for each in [one] * (1 + one.name.endswith("_cse"))
    ],
}


@contextmanager
def changed_compiler(change: Change) -> Iterator[None]:
    """Only `make_ttgir` can go on with another module: in `make_llir`, a step edits in place."""
    make_ttgir, make_llir = CUDABackend.make_ttgir, CUDABackend.make_llir

    def changed(stage: Callable[[], Any], module: Any) -> tuple[Any, Any]:
        def run(steps: list[Pass]) -> None:
            nonlocal module
            for step in change(steps):
                if isinstance(step, Pass):
                    passes.run([step], module)
                else:
                    module = step(module)

        with passes.diverted(run):
            return stage(), module

    def ttgir(module: Any, metadata: dict[str, Any], *rest: Any) -> Any:
        _, module = changed(lambda: make_ttgir(module, metadata, *rest), module)
        metadata["tensordesc_meta"] = module.get_tensordesc_metadata()
        return module

    def llir(backend: Any, module: Any, *rest: Any) -> Any:
        return changed(lambda: make_llir(backend, module, *rest), module)[0]

    with (
        replaced(CUDABackend, "make_ttgir", staticmethod(ttgir)),
        replaced(CUDABackend, "make_llir", llir),
    ):
        yield

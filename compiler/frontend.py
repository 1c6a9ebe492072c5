"""From a `@triton.jit` function to TTIR, with no GPU and no LLVM."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

from triton._C.libtriton import ir
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import JITFunction

from ttsolve.compiler.passes import gpu_target
from ttsolve.ir.errors import InputError
from ttsolve.ir.target import Target


def jit_under(function: Any) -> Any:
    """The JIT function under `@triton.autotune` and `@triton.heuristics`."""
    while not isinstance(function, JITFunction):
        if not hasattr(function, "fn"):
            raise InputError(f"{function!r} is not a @triton.jit function")
        function = function.fn
    return function


def source_of(function: Any, signature: Mapping[str, str], constexprs: Mapping[str, Any]) -> Any:
    """Pointers are taken to be aligned to 16 bytes, as a tensor's is, unless they end in `:1`."""
    jit = jit_under(function)
    for name in (signature.keys() | constexprs.keys()) - set(jit.arg_names):
        raise InputError(f"{jit.__name__} has no argument '{name}'")
    types, constants, attrs = {}, dict(constexprs), {}
    for position, parameter in enumerate(jit.params):
        name = parameter.name
        kind, _, hint = signature.get(name, "constexpr").partition(":")
        if kind == "constexpr" and name not in constants:
            if not parameter.has_default:
                raise InputError(f"{jit.__name__} needs a type or a value for '{name}'")
            constants[name] = parameter.default
        if hint and not hint.isdecimal():
            raise InputError(f"in '{signature[name]}', what follows ':' must be a number")
        types[name] = "constexpr" if name in constants else kind
        multiple = int(hint) if hint else 16 if kind.startswith("*") else 1
        if multiple > 1 and name not in constants:
            attrs[position,] = [["tt.divisibility", multiple]]
    return ASTSource(jit, types, constants, attrs)


def ttir_of(
    function: Any,
    signature: Mapping[str, str],
    constexprs: Mapping[str, Any],
    target: Target,
    options: Mapping[str, Any],
) -> tuple[str, dict[str, Any]]:
    """The TTIR that Triton's cache would hold, and the options with their defaults."""
    return ttir_from(source_of(function, signature, constexprs), target, options)


def ttir_from(
    source: Any, target: Target, options: Mapping[str, Any]
) -> tuple[str, dict[str, Any]]:
    backend = make_backend(gpu_target(target))
    settled = backend.parse_options(dict(options))
    for name in options.keys() - vars(settled).keys():
        raise InputError(f"'{name}' is not one of Triton's compile options")
    context = ir.context()
    ir.load_dialects(context)
    backend.load_dialects(context)
    arguments = [settled, backend.get_codegen_implementation(settled), backend.get_module_map()]
    if "target" in inspect.signature(source.make_ir).parameters:  # from 3.5 on
        arguments.insert(0, backend.target)
    capability = [target.capability] * target.is_nvidia
    module = backend.make_ttir(source.make_ir(*arguments, context), {}, settled, *capability)
    return str(module), {**vars(settled), "name": module.get_entry_func_name()}

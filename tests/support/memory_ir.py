"""Short spellings for the IR of the memory tests."""

from ttsolve.analyses.memory import analyze_memory
from ttsolve.inputs.kernel import kernels_of
from ttsolve.ir.text.parser import parse_modules
from ttsolve.options import Options

ALIASES = """
#rows = #ttg.blocked<{sizePerThread = [1, 4], threadsPerWarp = [4, 8], warpsPerCTA = [4, 1], order = [1, 0]}>
#columns = #ttg.blocked<{sizePerThread = [4, 1], threadsPerWarp = [8, 4], warpsPerCTA = [1, 4], order = [0, 1]}>
#row_each = #ttg.blocked<{sizePerThread = [1, 64], threadsPerWarp = [32, 1], warpsPerCTA = [4, 1], order = [0, 1]}>
#flat = #ttg.swizzled_shared<{vec = 1, perPhase = 1, maxPhase = 1, order = [0]}>
#nvmma = #ttg.nvmma_shared<{swizzlingByteWidth = 128, transposed = false, elementBitWidth = 16}>
"""
TRANSPOSE = (
    "%t = ttg.convert_layout %x : tensor<128x128xf32, #rows> -> tensor<128x128xf32, #columns>"
)
ARGUMENTS = "%c: i1, %i: i32, %n: i32, %x: tensor<128x128xf32, #rows>"


def shared(size):
    return f"!ttg.memdesc<{size}xi8, #flat, #ttg.shared_memory, mutable>"


def tile(m, n, element="f32", packing="colStride = 1", whole=""):
    encoding = f"#ttng.tensor_memory_encoding<blockM = {min(m, 128)}, blockN = {n}, {packing}>"
    return f"!ttg.memdesc<{m}x{n}x{element}, {encoding}, #ttng.tensor_memory, mutable{whole}>"


def alloc(name, size, attrs=""):
    return f"%{name} = ttg.local_alloc {attrs} : () -> {shared(size)}"


def use(name, size):
    return f"ttg.local_dealloc %{name} : {shared(size)}"


def tmem_alloc(name, type_, attrs=""):
    return f"%{name} = ttng.tmem_alloc {attrs} : () -> {type_}"


def touch(name, type_):
    return f'"test.touch"(%{name}) : ({type_}) -> ()'


def text_of(*lines, arguments=ARGUMENTS, attrs="", capability=100, others=""):
    body = "\n".join(lines)
    return (
        f'{ALIASES}module attributes {{"ttg.num-warps" = 4 : i32, ttg.target = "cuda:{capability}"{attrs}}} {{\n'
        f"tt.func public @kernel({arguments}) {{\n{body}\ntt.return\n}}\n{others}\n}}\n"
    )


def function_of(*lines, **more):
    return parse_modules(text_of(*lines, **more), "test.ttgir")[0].functions[0]


def type_of(spelt):
    return function_of(arguments=f"%a: {spelt}").args[0].type


def analysed(text, rules="3.9", **options):
    options = Options(rules=rules, **{"use_triton": False, **options})
    return analyze_memory(kernels_of(parse_modules(text, "test.ttgir")[0], options)[0], options)

"""A hand-written ring between a producer and a consumer, for the race checker to pass or fault."""

HEADER = """
#mma = #ttg.nvidia_mma<{versionMajor = 3, versionMinor = 0, warpsPerCTA = [WARPS, 1], instrShape = [16, 128, 16]}>
#rows = #ttg.blocked<{sizePerThread = [1, 8], threadsPerWarp = [2, 16], warpsPerCTA = [4, 1], order = [1, 0]}>
#tile = #ttg.nvmma_shared<{swizzlingByteWidth = 128, transposed = false, elementBitWidth = 16}>
#flat = #ttg.swizzled_shared<{vec = 1, perPhase = 1, maxPhase = 1, order = [0]}>
!Bar = !ttg.memdesc<1xi64, #flat, #ttg.shared_memory, mutable>
!Bars = !ttg.memdesc<2x1xi64, #flat, #ttg.shared_memory, mutable>
!Tile = !ttg.memdesc<128x128xf16, #tile, #ttg.shared_memory, mutable>
!Ring = !ttg.memdesc<2x128x128xf16, #tile, #ttg.shared_memory, mutable>
!Acc = tensor<128x128xf32, #mma>
!Desc = !tt.tensordesc<tensor<128x128xf16, #tile>>
!Pointers = tensor<128x128x!tt.ptr<f16>, #rows>
module attributes {"ttg.num-warps" = WARPS : i32, ttg.target = "cuda:90"} {
tt.func public @kernel(%desc: !Desc, %data: !tt.ptr<f16>, %ends: !tt.ptr<i32>, %n: i32, %tiles: i32) {
%zeros = arith.constant dense<0.0> : !Acc
%ones = arith.constant dense<1.0> : tensor<128x128xf16, #rows>
%pid = tt.get_program_id x : i32
"""
WAIT = (
    "{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [$1], $2; @!p bra again; }"
)
ARRIVE = "{ .reg .pred p; bar.warp.sync -1; elect.sync _|p, -1; @p mbarrier.arrive.shared::cta.b64 _, [$1]; }"
IMPURE = "packed_element = 1 : i32, pure = false"


def constants(prefix):
    return "".join(f"%{prefix}{n} = arith.constant {n} : i32\n" for n in (0, 1, 2, 64, 128))


def address(name, barriers, slot):
    struct = "!llvm.struct<(ptr<3>, i32)>"
    return f"""{name}_bar = ttg.memdesc_index {barriers}[{slot}] : !Bars -> !Bar
{name}_parts = builtin.unrealized_conversion_cast {name}_bar : !Bar to {struct}
{name}_base = llvm.extractvalue {name}_parts[0] : {struct}
{name} = llvm.ptrtoint {name}_base : !llvm.ptr<3> to i32"""


def trips(name, start, stop):
    return f"""{name}_any = arith.cmpi slt, {start}, {stop} : i32
{name}_span = arith.subi {stop}, {start} : i32
{name}_less = arith.subi {name}_span, %c1 : i32
{name}_whole = arith.divui {name}_less, %c64 : i32
{name}_some = arith.addi {name}_whole, %c1 : i32
{name} = arith.select {name}_any, {name}_some, %c0 : i32
"""


def consume(name, position, accumulator):
    return f"""{name}_slot = arith.remui {position}, %c2 : i32
{name}_lap = arith.divui {position}, %c2 : i32
{name}_parity = arith.andi {name}_lap, %c1 : i32
{address(f"{name}_full", "%full", f"{name}_slot")}
{name}_waited = tt.elementwise_inline_asm "{WAIT}" {{constraints = "=r,r,r", {IMPURE}}} \
{name}_full, {name}_parity : i32, i32 -> i32
{name}_tile = ttg.memdesc_index %ring[{name}_slot] : !Ring -> !Tile
{name} = ttng.warp_group_dot %fixed, {name}_tile, {accumulator} {{isAsync = true}} \
: !Tile * !Tile -> !Acc"""


def release(name, position):
    return f"""{name}_slot = arith.remui {position}, %c2 : i32
{address(name, "%empty", f"{name}_slot")}
{name}_done = tt.elementwise_inline_asm "{ARRIVE}" {{constraints = "=r,r", {IMPURE}}} \
{name} : i32 -> i32"""


def consumer(count, earlier):
    """The first trip is peeled, and each wgmma stays in flight over the next."""
    return f"""{count}_runs = arith.cmpi sge, {count}, %c1 : i32
scf.if {count}_runs {{
{consume("%peeled", earlier, "%zeros")}
%rest = arith.subi {count}, %c1 : i32
%sum = scf.for %i = %c0 to %rest step %c1 iter_args(%acc = %peeled) -> (!Acc) : i32 {{
%previous = arith.addi {earlier}, %i : i32
%current = arith.addi %previous, %c1 : i32
{consume("%dot", "%current", "%acc")}
%next = ttng.warp_group_dot_wait %dot {{pendings = 1 : i32}} : !Acc
{release("%free", "%previous")}
scf.yield %next : !Acc
}}
%total = ttng.warp_group_dot_wait %sum {{pendings = 0 : i32}} : !Acc
%last = arith.addi {earlier}, %rest : i32
{release("%free_last", "%last")}
%twice = arith.addf %total, %total : !Acc
}}"""


def producer(count, earlier, by_tma):
    fill = """%pointers = tt.splat %p_data : !tt.ptr<f16> -> !Pointers
%token = ttg.async_copy_global_to_local %pointers, %into : !Pointers -> !Tile
ttng.async_copy_mbarrier_arrive %filled {noIncrement} : !Bar"""
    if by_tma:
        fill = """ttng.barrier_expect %filled, 32768, %true : !Bar
ttng.async_tma_copy_global_to_local %p_desc[%j, %p0] %into, %filled, %true : !Desc, !Bar -> !Tile"""
    return f"""scf.for %j = %p0 to {count} step %p1 : i32 {{
%position = arith.addi {earlier}, %j : i32
%slot = arith.remui %position, %p2 : i32
%lap = arith.divui %position, %p2 : i32
%odd = arith.andi %lap, %p1 : i32
%parity = arith.xori %odd, %p1 : i32
%emptied = ttg.memdesc_index %p_empty[%slot] : !Bars -> !Bar
%filled = ttg.memdesc_index %p_full[%slot] : !Bars -> !Bar
%into = ttg.memdesc_index %p_ring[%slot] : !Ring -> !Tile
ttng.wait_barrier %emptied, %parity : !Bar
{fill}
}}"""


def roles(warps=8, by_tma=True):
    """Inside a loop over tiles, two loops share a ring. One's bound is loaded."""
    barriers = {f"%{name}{n}": (name, n) for name in ("full", "empty") for n in (0, 1)}
    counts = {"full": 1 if by_tma else 128, "empty": warps}
    initialise = "\n".join(
        f"{bar} = ttg.memdesc_index %{name}[%c{n}] : !Bars -> !Bar\n"
        f"ttng.init_barrier {bar}, {counts[name]} : !Bar"
        for bar, (name, n) in barriers.items()
    )
    invalidate = "\n".join(f"ttng.inval_barrier {bar} : !Bar" for bar in barriers)
    return f"""{HEADER.replace("WARPS", str(warps))}{constants("c")}
%fixed = ttg.local_alloc %ones : (tensor<128x128xf16, #rows>) -> !Tile
ttng.fence_async_shared {{bCluster = false}}
scf.for %tile = %c0 to %tiles step %c1 : i32 {{
%diagonal = arith.muli %pid, %c128 : i32
%middle = arith.minsi %diagonal, %n : i32
%where = tt.addptr %ends, %tile : !tt.ptr<i32>, i32
%end = tt.load %where : !tt.ptr<i32>
{trips("%first", "%c0", "%middle")}{trips("%second", "%middle", "%end")}
%ring = ttg.local_alloc : () -> !Ring
%full = ttg.local_alloc : () -> !Bars
%empty = ttg.local_alloc : () -> !Bars
{initialise}
ttg.warp_specialize(%desc, %data, %first, %second, %ring, %full, %empty)
default {{
{consumer("%first", "%c0")}
{consumer("%second", "%first")}
ttg.warp_yield
}}
partition0(%p_desc: !Desc, %p_data: !tt.ptr<f16>, %p_first: i32, %p_second: i32, %p_ring: !Ring, \
%p_full: !Bars, %p_empty: !Bars) num_warps({1 if by_tma else 4}) {{
{constants("p")}%true = arith.constant true
{producer("%p_first", "%p0", by_tma)}
{producer("%p_second", "%p_first", by_tma)}
ttg.warp_return
}} : (!Desc, !tt.ptr<f16>, i32, i32, !Ring, !Bars, !Bars) -> ()
{invalidate}
ttg.local_dealloc %ring : !Ring
}}
tt.return
}}
}}
"""

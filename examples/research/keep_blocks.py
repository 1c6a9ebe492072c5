"""A latency heuristic that Triton could adopt: prefetch deeper while no block is lost for it."""


def blocks(loop, ahead):
    """On one SM, as far as they help: a scan or a persistent kernel has its SM to itself."""
    pairs = zip(ahead, loop.loads, strict=True)
    rings = sum((n + x.extra_slots) * x.slot_bytes if n else x.staged_bytes for n, x in pairs)
    shared, registers = loop.other_shared + rings, min(0.9 * loop.registers, 255)
    most = 1 if loop.writes and not loop.trips else min(2048 // (registers * loop.num_warps), 3)
    return min(loop.shared_per_sm // (shared + 1024), max(most, 1)) * (shared <= loop.shared_limit)


def latencies(loop):
    loads, trips, dots = loop.loads, loop.trips or 99, loop.dots
    is_gemm = bool(dots) and all(dot.only_accumulates for dot in dots)
    chained = len(dots) > 1 and not is_gemm
    pays = [x.tritons or x.dots or x.bytes >= 4096 or not dots for x in loads]
    tiles = [at for at, x in enumerate(loads) if pays[at] and not x.feeds]
    index = [2 * (is_gemm and 2 in x.allowed and not x.indirection) for x in loads]
    ahead = [index[at] if x.feeds and x.tritons < 2 else x.tritons for at, x in enumerate(loads)]
    for depth in (1, 2) if dots and trips >= 8 and not any(x.tritons for x in loads) else ():
        even = [min(depth, max(x.allowed)) * (at in tiles) for at, x in enumerate(loads)]
        ahead = even if blocks(loop, even) else ahead
    least = min(1 if chained and blocks(loop, ahead) * loop.num_warps < 8 else 2, trips)
    for most in (2, 1, 0):
        fewer, now = [min(n, most) for n in ahead], blocks(loop, ahead)
        ahead = fewer if blocks(loop, fewer) > now and (most >= least or not now) else ahead
    wanted = max(blocks(loop, ahead), 1)
    may_wait = not chained and trips >= 16 and (not dots or any(x.extra_slots for x in loads))
    enough = 128 if is_gemm and wanted * len(dots) == 1 and not loop.writes else 64  # KiB in flight
    stages = loop.max_stages - sum(n for n, x in zip(ahead, loads, strict=True) if x.feeds)
    for depth in range(1, min(stages if may_wait else 3, stages, trips + 1)) if any(ahead) else ():
        in_flight = wanted * sum(ahead[at] * loads[at].bytes for at in tiles) / 1024
        if depth > 2 and (in_flight >= enough or any(ahead[at] < depth - 1 for at in tiles)):
            break
        for at in sorted(tiles, key=lambda at: (-loads[at].bytes, -at * is_gemm)):
            deeper = [*ahead[:at], depth, *ahead[at + 1 :]]
            is_next = ahead[at] == depth - 1 and depth in loads[at].allowed
            ahead = deeper if is_next and blocks(loop, deeper) >= wanted else ahead
    return ahead

"""A latency heuristic that Triton could adopt: prefetch deeper while no block is lost for it."""


def blocks(loop, ahead):
    """On one SM, as far as they help: a scan or a persistent kernel has its SM to itself."""
    pairs = zip(ahead, loop.loads, strict=True)
    rings = sum((n + x.extra_slots) * x.slot_bytes if n else x.staged_bytes for n, x in pairs)
    shared, registers = loop.other_shared + rings, min(0.9 * loop.registers, 255)
    most = 1 if loop.writes and not loop.trips else min(2048 // (registers * loop.num_warps), 3)
    return min(loop.shared_per_sm // (shared + 1024), max(most, 1)) * (shared <= loop.shared_limit)


def latencies(loop):
    loads, trips, chained = loop.loads, loop.trips or loop.max_stages, len(loop.dots) > 1
    if not loop.dots and not any(x.tritons for x in loads):
        return [0] * len(loads)  # without a dot, rings cost more often than they pay
    pays = [x.tritons or x.dots or (x.bytes > 8 and loop.registers < 240) for x in loads]
    tiles = [at for at, x in enumerate(loads) if pays[at] and not x.feeds]
    # Copies arrive in order, so a shallow index would drain the rings of the tiles it addresses.
    ahead = [0 if x.feeds and x.tritons < 2 else x.tritons for x in loads]
    for depth in () if any(x.tritons for x in loads) else (1, 2):
        even = [min(depth, max(x.allowed)) * (at in tiles) for at, x in enumerate(loads)]
        ahead = even if blocks(loop, even) else ahead
    # A lone warp group leaves the tensor cores idle between its dots, so it needs a second block.
    least = min(1 if chained and loop.num_warps < 8 else 2, trips)
    for most in (2, 1, 0):
        fewer, now = [min(n, most) for n in ahead], blocks(loop, ahead)
        ahead = fewer if blocks(loop, fewer) > now and (most >= least or not now) else ahead
    wanted = max(blocks(loop, ahead), 1)
    for_indices = sum(n for n, x in zip(ahead, loads, strict=True) if x.feeds)
    for depth in range(1, min(loop.max_stages - for_indices, trips + 1)):
        is_hidden = chained or wanted * sum(ahead[at] * loads[at].bytes for at in tiles) >= 64 << 10
        if depth > 2 and (is_hidden or any(ahead[at] < depth - 1 for at in tiles)):
            break
        for at in sorted(tiles, key=lambda at: -loads[at].bytes):
            deeper = [*ahead[:at], depth, *ahead[at + 1 :]]
            is_next = ahead[at] == depth - 1 and depth in loads[at].allowed
            ahead = deeper if is_next and blocks(loop, deeper) >= wanted else ahead
    return ahead

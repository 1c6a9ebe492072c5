"""A latency heuristic that Triton could adopt: prefetch deeper while no block is lost for it."""

IN_FLIGHT = 64 * 1024  # the bytes that an SM must have on their way to hide memory's latency


def blocks(loop, ahead):
    """On one SM. ptxas often needs a tenth fewer registers than liveness suggests."""
    shared = loop.other_shared
    for n, load in zip(ahead, loop.loads, strict=True):
        shared += (n + load.extra_slots) * load.slot_bytes if n else load.staged_bytes
    by_registers = max(65536 // (min(0.9 * loop.registers, 255) * 32 * loop.num_warps), 1)
    return min(loop.shared_per_sm // (shared + 1024), by_registers) * (shared <= loop.shared_limit)


def latencies(loop):
    loads, own = loop.loads, [load.tritons for load in loop.loads]
    if not any(own):
        return own  # without a dot, rings cost more often than they pay
    own = own if blocks(loop, own) else [0] * len(own)
    wanted = max(blocks(loop, own), 1)
    sharing = 1 if loop.writes else wanted  # a scan or a persistent kernel has its SM to itself
    # Copies arrive in order, so a shallow index would drain the rings of the tiles it addresses.
    start = ahead = [0 if x.feeds and n < 2 else n for n, x in zip(own, loads, strict=True)]
    tiles = [at for at, load in enumerate(loads) if not load.feeds]
    for_indices = sum(n for n, load in zip(ahead, loads, strict=True) if load.feeds)
    for depth in range(1, loop.max_stages - for_indices):
        in_flight = sharing * sum(ahead[at] * loads[at].bytes for at in tiles)
        if depth > 2 and (in_flight >= IN_FLIGHT or any(ahead[at] < depth - 1 for at in tiles)):
            break
        for at in sorted(tiles, key=lambda at: -loads[at].bytes):
            deeper = [*ahead[:at], depth, *ahead[at + 1 :]]
            is_next = ahead[at] == depth - 1 and depth in loads[at].allowed
            if is_next and blocks(loop, deeper) >= wanted:
                ahead = deeper
    return own if ahead == start else ahead

"""A heuristic for `--heuristic`: each tile runs two iterations ahead if that fits, or else one."""


def latencies(loop):
    for depth in (2, 1, 0):
        ahead = {x: max(n for n in x.allowed if n <= depth * (not x.feeds)) for x in loop.loads}
        rings = sum((ahead[x] + x.extra_slots) * x.slot_bytes for x in loop.loads)
        if loop.other_shared + rings <= loop.shared_limit:
            break
    return [ahead[x] for x in loop.loads]

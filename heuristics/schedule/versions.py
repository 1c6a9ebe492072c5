"""How the pipeliner differs between rule sets."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ttsolve.ir import ops


@dataclass(frozen=True, kw_only=True)
class PipelinerSwitches:
    other_loads_beside_dots: bool = False
    """With `tt.num_stages`, loads that feed no dot are pipelined even in a loop that has dots."""
    scalar_loads: bool = False
    """A scalar of 4 bytes or more can be copied asynchronously."""
    lowering_checks_axis_info: bool = False
    """A load that is too narrow, but has a latency, is kept in registers instead of failing."""
    dot_like_layouts: bool = False
    """A conversion to a layout that merely resembles a dot operand's also asks for a swizzle."""
    several_mmas: bool = False
    """Loops with more than one MMAv5 get MMA latencies: `ENABLE_MMA_V5_ATT_PIPELINE` in 2025-05."""
    self_latency: bool = False
    """An MMAv5's overlap with itself is decided apart from that with its users."""
    tmem_operands_are_understood: bool = False
    computed_operands_are_understood: bool = False
    """An operand that is computed and then stored to shared memory does not stop the overlap."""
    specialisation_is_inherited: bool = False
    """`tt.warp_specialize` on an outer loop counts for the loops inside it."""
    specialised_depth_is_the_kernels: bool = False
    """The rings of specialised loops follow the kernel's `num_stages`, not each loop's own."""
    specialised_mmas_do_not_wait: bool = False
    first_iteration_overwrites: bool = False
    """An accumulator that is ignored only in the first iteration can have several copies."""
    avoids_mma_cycles: bool = False
    """An MMAv5 gets no latency if its accumulator depends on itself by way of another MMAv5."""
    later_cluster_costs_a_slot: bool = False
    waits_cut_clusters: bool = False
    """The ops on either side of an MMAv5's wait count as different clusters for that rule."""
    follows_shared_views: bool = False
    """A wgmma gets its extra slot even behind a view that has other users too."""
    nearest_wait_after_mma: bool = False
    """An MMAv5 is waited for at the next op that needs it, not the iteration's first such op."""
    wgmma_in_early_stage: bool = False
    checks_tma_alignment: bool = False
    """A TMA load gets no ring if its later slots would be misaligned."""
    blockers: frozenset[str] = ops.BARRIERS
    """A loop that holds one of these ops gets latencies, but no stages."""


_MAY_2025 = PipelinerSwitches()
_V34 = replace(_MAY_2025, several_mmas=True, self_latency=True, tmem_operands_are_understood=True)
_V36 = replace(
    _V34,
    other_loads_beside_dots=True,
    scalar_loads=True,
    lowering_checks_axis_info=True,
    dot_like_layouts=True,
    computed_operands_are_understood=True,
    specialisation_is_inherited=True,
    specialised_depth_is_the_kernels=True,
    later_cluster_costs_a_slot=True,
    waits_cut_clusters=True,
    follows_shared_views=True,
)
_V39 = replace(
    _V36,
    specialised_mmas_do_not_wait=True,
    first_iteration_overwrites=True,
    avoids_mma_cycles=True,
    waits_cut_clusters=False,
    nearest_wait_after_mma=True,
    wgmma_in_early_stage=True,
    checks_tma_alignment=True,
    blockers=ops.BARRIERS | {"tt.assert", "tt.print"},
)

SWITCHES = {"2025-05": _MAY_2025, "3.4": _V34, "3.6": _V36, "3.9": _V39}

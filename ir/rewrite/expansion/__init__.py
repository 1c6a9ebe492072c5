"""Expand a loop by its schedule: prologue, steady state, epilogue, rings, waits and warp roles."""

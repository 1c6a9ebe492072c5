"""GPUs, and what ops cost on them in time and in registers."""

"""Compare Triton's heuristics with the proved optimum."""

"""A kernel as the axis verifier sees it: one control-flow graph, and statements about its values."""

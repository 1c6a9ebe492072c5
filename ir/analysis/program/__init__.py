"""A kernel as the verifier sees it: one control-flow graph, and statements about its values."""

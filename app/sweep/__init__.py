"""Analyse kernels under every combination of some settings, into a table that can be resumed."""

"""Triton IR, and the problems it poses as plain data."""

"""Triton's rules, restated."""

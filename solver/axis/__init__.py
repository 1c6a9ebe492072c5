"""Prove or refute statements about the values of a kernel."""

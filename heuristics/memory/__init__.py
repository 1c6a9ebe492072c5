"""Triton's rules for the sizes, lives and places of buffers."""

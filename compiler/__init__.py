"""The only code that imports `triton`."""

"""The three analyses of a kernel, from IR to plain results."""

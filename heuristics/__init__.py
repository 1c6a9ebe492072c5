"""ttsolve's copies of Triton's rules."""

"""From a statement about a kernel's value to a bit-vector query."""

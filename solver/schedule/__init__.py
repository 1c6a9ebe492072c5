"""From a kernel's loops to their best schedule, checked."""

"""From a kernel's IR and a GPU model to its `ScheduleProblem`."""

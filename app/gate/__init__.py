"""Judge kernels against bounds and baselines, and compare two builds of them."""

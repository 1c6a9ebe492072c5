"""The benchmark's kernels. Each module pairs Triton kernels with PyTorch references."""

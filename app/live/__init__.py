"""Work on kernels while the program that owns them runs."""

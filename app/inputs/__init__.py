"""One way in, from files, caches, logs and objects to kernels."""

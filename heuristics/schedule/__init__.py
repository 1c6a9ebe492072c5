"""Triton's software pipeliner, restated: latencies, then stages, then buffers."""

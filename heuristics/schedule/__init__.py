"""A copy of the rules of Triton's software pipeliner: latencies, then stages, then buffers."""

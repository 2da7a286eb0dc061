"""Runs stock RDMA programs on anyverbs, for the tests, the benchmarks and the demo."""

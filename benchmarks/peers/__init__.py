"""The workloads of the side-by-side benchmark, a module for each family."""

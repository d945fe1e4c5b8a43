"""The benchmarks, whose figures are in docs/performance.md."""

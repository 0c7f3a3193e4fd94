"""Speed as ratios to other pools, measured in one run. See docs/benchmarks.md."""

"""Each figure is a ratio between two things timed in the same run. See docs/performance.md."""

"""Reference implementations, comparators and problem generators for tests and benchmarks."""

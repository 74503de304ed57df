"""Plumbing that knows nothing of suites or datasets."""

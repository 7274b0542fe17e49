"""Accuracy, robustness, size and latency of the files that ship."""

"""The evidence on a file that ships: accuracy, confidence, robustness, and whether to ship it."""

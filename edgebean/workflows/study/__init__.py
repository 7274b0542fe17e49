"""`study`: cross-validation, grid search and comparison."""

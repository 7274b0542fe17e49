"""L-infinity attacks, for training and for evaluation."""

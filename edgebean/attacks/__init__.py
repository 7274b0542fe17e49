"""L-infinity attacks on batches of NCHW pixels in 0 to 1, for training and for evaluation."""

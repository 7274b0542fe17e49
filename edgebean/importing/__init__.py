"""Take in a model that was trained elsewhere."""

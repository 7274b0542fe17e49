"""The bundle: the one artifact that passes through every step."""

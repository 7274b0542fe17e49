"""Measurement on a device, and the verdict."""

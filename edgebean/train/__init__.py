"""Recipes, the network and the one training loop."""

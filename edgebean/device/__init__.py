"""Reaching a device: its address, the transport, and the agent at the far end."""

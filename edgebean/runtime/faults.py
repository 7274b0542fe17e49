class Fault(Exception):
    """A failure on the device whose message names the cause and the cure."""

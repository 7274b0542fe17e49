"""From a scheme's Q/DQ graph to a target's files. Each backend is one module."""

"""`build --budget-ms`: the most accurate robust network that a device runs within a latency budget."""

"""edgebean beside its peers. Run each module with `python -m benchmarks.NAME`."""

import edgebean  # noqa: F401  It turns off the libraries' telemetry before they load.

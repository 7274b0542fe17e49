"""What runs on a device. It is copied there as it is, so it keeps to Python 3.6 and imports nothing else of ours."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

"""What runs on a device. It is copied there as it is, so it keeps to Python 3.6 and imports nothing else of ours."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# FFmpeg's own messages repeat a stream's address, password and all.
os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")

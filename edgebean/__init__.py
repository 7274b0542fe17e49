"""Robust INT8 leaf-disease classifiers for edge devices. The commands are functions in `edgebean.api`."""

import os

# Each library reads its switch as it loads, so these come before any of them is imported.
os.environ.update(
    ORT_DISABLE_TELEMETRY="1",
    NNCF_CI="1",
    OPENVINO_TELEMETRY_OPTOUT="1",
    HF_HUB_DISABLE_TELEMETRY="1",
)

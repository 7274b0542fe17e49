"""The child process of `qnn.compile_and_simulate`. Its arguments are the folder of its files, and the chip's number."""

import json
import os
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime
import onnxruntime_qnn
from onnxruntime_qnn.build_and_package_info import qnn_version

from edgebean.runtime.ort_runner import session_options
from edgebean.runtime.preprocess import INPUT

# Of CPU time. A transformer takes many seconds a photo, and is then tried on fewer.
SIMULATING_SECONDS = 120


def main(folder: str, soc_model: str) -> None:
    os.chdir(folder)  # The compiler leaves files of its own where it runs.
    onnxruntime.register_execution_provider_library(onnxruntime_qnn.EP_NAME, onnxruntime_qnn.get_library_path())
    options = session_options()
    options.log_severity_level = 2  # Its reasons for refusing an operator are warnings.
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    options.add_session_config_entry("ep.context_enable", "1")
    options.add_session_config_entry("ep.context_embed_mode", "1")
    options.add_session_config_entry("ep.context_file_path", "context.onnx")
    options.add_provider_for_devices(
        [device for device in onnxruntime.get_ep_devices() if device.ep_name == onnxruntime_qnn.EP_NAME],
        {
            "backend_path": onnxruntime_qnn.get_qnn_htp_path(),
            "soc_model": soc_model,
            "offload_graph_io_quantization": "0",
            "htp_graph_finalization_optimization_mode": "3",
        },
    )
    session = onnxruntime.InferenceSession("model.onnx", options, enable_fallback=False)
    logits, deadline = [], time.process_time() + SIMULATING_SECONDS
    for pixels in np.load("inputs.npy"):
        logits.append(session.run(None, {INPUT: pixels[None]})[0][0])
        if time.process_time() > deadline:
            break
    np.save("logits.npy", logits)
    Path("sdk.json").write_text(json.dumps(qnn_version))


if __name__ == "__main__":
    main(*sys.argv[1:])

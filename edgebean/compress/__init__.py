"""Calibration, quantization-aware training and Q/DQ export."""

import logging

# NNCF imports this module of torch, which then warns of a CUDA toolkit that nothing here needs.
logging.getLogger("torch.utils.cpp_extension").addFilter(lambda record: record.levelno >= logging.ERROR)

"""A network with quantizers: calibrate one with NNCF, or load one from a bundle."""

import copy
import io
import logging
from contextlib import redirect_stdout

import nncf
import numpy as np
import safetensors.torch
import torch
from nncf.quantization.algorithms.pipeline import collect_statistics
from nncf.quantization.range_estimator import RangeEstimatorParametersSet
from nncf.torch.function_hook import get_hook_storage, wrap_model
from nncf.torch.function_hook.nncf_graph.nncf_graph_builder import GraphModelWrapper
from nncf.torch.quantization.layers import BaseQuantizer

from edgebean.bundle.manifest import FLOAT, weights_file
from edgebean.bundle.reading import Bundle
from edgebean.compress.folding import fold
from edgebean.compress.placement import SchemeQuantization
from edgebean.compress.presets import Preset
from edgebean.compress.rounding import Rounding
from edgebean.compress.schemes import Scheme
from edgebean.train.network import PIXEL_CENTRE, Network, as_batch, load_network, with_weights

# NNCF logs and draws its progress on standard output, which belongs to --json.
nncf.set_log_level(logging.CRITICAL)

HOOKS = "body.__nncf_hooks."
BATCH = 8
# A dead channel has no range, and a scale must be positive.
SMALLEST_SCALE = 1e-8


def calibrate(folded: Network, inputs: np.ndarray, scheme: Scheme, preset: Preset) -> Network:
    """A copy of `folded` with quantizers whose ranges come from these preprocessed photos."""
    network = copy.deepcopy(folded)
    batch = BATCH if network.takes_batches else 1
    whole_batches = np.resize(inputs, (-(-len(inputs) // batch), batch, *inputs.shape[1:]))
    batches = nncf.Dataset(list(whole_batches), lambda pixels: network.normalize(as_batch(pixels)))
    algorithm = SchemeQuantization(
        scheme,
        subset_size=len(whole_batches),
        overflow_fix=nncf.OverflowFix.DISABLE,
        activations_range_estimator_params=getattr(RangeEstimatorParametersSet, preset.estimator.upper()),
    )
    model = GraphModelWrapper(wrap_model(network.body), next(iter(batches.get_inference_data())))
    graph = model.get_graph()
    # Not through NNCF's pipeline, which runs the result once and so compiles its C++ extension.
    with torch.no_grad(), redirect_stdout(io.StringIO()):
        statistics = collect_statistics(algorithm.get_statistic_points(model, graph), model, graph, batches)
        algorithm.apply(model, graph, statistics)
    hooks = get_hook_storage(network.body)
    input_hook = f"post_hooks.{graph.get_input_nodes()[0].node_name}__0.0"
    for name, quantizer in list(hooks.named_hooks()):
        rounding = _rounding_for(quantizer)
        if name == input_hook:
            centre = rounding.levels[0] + PIXEL_CENTRE
            rounding = Rounding(
                torch.tensor(network.pixel_scale), centre.to(rounding.zero_point.dtype), rounding.levels
            )
        hooks.set_submodule(name, rounding)
    return network


def load_model(bundle: Bundle, model: str) -> Network:
    """The float model or a quantized one, folded as it ships."""
    network = fold(load_network(bundle), bundle.manifest.preprocessing.size)
    if model == FLOAT:
        return network
    weights = safetensors.torch.load(bundle.read(weights_file(model)))
    hooks = get_hook_storage(wrap_model(network.body))
    for key in weights:
        if key.startswith(HOOKS) and key.endswith(".levels"):
            prefix = key.removesuffix(".levels")
            rounding = Rounding(*(weights[f"{prefix}.{part}"] for part in ("scale", "zero_point", "levels")))
            hooks.insert_hook_by_name(prefix.removeprefix(HOOKS), rounding)
    return with_weights(network, weights)


@torch.no_grad()
def _rounding_for(quantizer: BaseQuantizer) -> Rounding:
    low, high = (bound.detach().flatten() for bound in quantizer.get_input_low_input_high())
    if not quantizer.per_channel:
        low, high = low[0], high[0]
    lowest, highest = quantizer.level_low, quantizer.level_high
    low, high = low.clamp(max=0), high.clamp(min=0)
    scale = ((high - low) / (highest - lowest)).clamp(min=SMALLEST_SCALE)
    zero_point = torch.zeros_like(scale, dtype=torch.int8) if lowest < 0 else (-low / scale).round().to(torch.uint8)
    return Rounding(scale, zero_point, torch.tensor([lowest, highest], dtype=torch.int32))

"""One runner for each backend. Each has `run`, from preprocessed pixels to logits, and `describe`.

A device has its own backend's library only, so neither library is imported until it is asked for.
"""

from pathlib import Path
from typing import Any, Callable, Dict, Tuple

from .engines import Engines
from .selection import Candidates, select
from .trt_runner import StaleEngine, TrtRunner


def prepare_runner(
    backend: str,
    candidates: Candidates,
    inputs: str,
    engines: Engines,
    tick: Callable[[str], None],
    threads: int = 1,
) -> Tuple[Callable[[], Any], Dict[str, Any]]:
    """A function that loads the model, and what was chosen for it. Any engine is built before this returns."""
    if backend == "onnxruntime":
        from .ort_runner import OrtRunner

        only = candidates[0]
        return lambda: OrtRunner(Path(only["graph"]).read_bytes(), threads), {"chosen": only["precision"]}

    choice = select(engines, candidates, inputs, tick)

    def load() -> TrtRunner:
        try:
            return TrtRunner(engines.get(choice["key"]) or b"")
        except StaleEngine:
            # Something that the key does not cover has changed, such as the driver.
            engines.discard(choice["key"])
            choice.update(select(engines, candidates, inputs, tick))
            return TrtRunner(engines.get(choice["key"]) or b"")

    return load, choice

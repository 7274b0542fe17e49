"""Put a bundle's model on a device, in the way that its backend needs."""

from dataclasses import dataclass

from edgebean.bundle.manifest import Graph
from edgebean.bundle.reading import Bundle
from edgebean.check.result import Loaded
from edgebean.device.session import Session
from edgebean.profiles import CPU
from edgebean.runtime.ort_runner import OrtRunner


@dataclass(frozen=True)
class Model:
    """A graph that is loaded on the device under `name`, and on the host to compare with."""

    name: str
    bundle: Bundle
    graph: Graph
    host: OrtRunner
    loaded: Loaded


def load_model(session: Session, name: str, bundle: Bundle, target: str | None, threads: int) -> Model:
    target = target or CPU
    graph = bundle.target(target).graphs[0]
    content = bundle.read(graph.file)
    (digest,) = session.push([content])
    size = bundle.manifest.preprocessing.size
    reply = session.call("load", name=name, backend="onnxruntime", digest=digest, size=size, threads=threads)
    loaded = Loaded(target=target, file=graph.file, sha256=digest, threads=threads, **reply)
    return Model(name, bundle, graph, OrtRunner(content), loaded)

"""What an app needs beside the graphs: labels, the Kotlin source, and a photo to test it with."""

import hashlib
import json
import re
from collections.abc import Mapping

import cv2
import jinja2

from edgebean.bundle.manifest import REFERENCE_INPUTS
from edgebean.bundle.reading import Bundle, host_runner
from edgebean.device.android.providers import PINNED, QNN_OPTIONS
from edgebean.profiles import ANDROID, CPU, Profile, context_file, provider_file
from edgebean.runtime.preprocess import preprocess
from edgebean.runtime.trust import answer_of
from edgebean.settings import shipped

FORMAT_VERSION = 1
SOURCES = ("Leaf.kt", "LeafClassifier.kt")


def app_files(bundle: Bundle, profile: Profile, graphs: Mapping[str, bytes]) -> dict[str, bytes]:
    manifest = bundle.manifest
    size, trust = manifest.preprocessing.size, manifest.trust_of(ANDROID).model_dump()
    # Larger than the model's input and not square, so that it tests the resizing too.
    photo = cv2.resize(bundle.read_array(REFERENCE_INPUTS)[0], (3 * size, 5 * size // 2), interpolation=cv2.INTER_CUBIC)
    pixels = preprocess(photo, size, crop=manifest.preprocessing.crop)
    logits = host_runner(graphs[provider_file(profile.name, CPU)], ANDROID).run(pixels)
    label, confidence, probabilities, rejected = answer_of(pixels, logits, manifest.labels, trust)
    expected = {
        "format_version": FORMAT_VERSION,
        "pixels_sha256": hashlib.sha256(pixels.tobytes()).hexdigest(),
        "logits": logits.tolist(),
        "label": label,
        "confidence": confidence,
        "probabilities": dict(zip(manifest.labels, probabilities.tolist(), strict=True)),
        "rejected": rejected,
    }
    files = {
        "labels.json": json.dumps(manifest.labels).encode(),
        "test.png": cv2.imencode(".png", cv2.cvtColor(photo, cv2.COLOR_RGB2BGR))[1].tobytes(),
        "test.json": json.dumps(expected, indent=1).encode(),
    }
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(shipped("targets") / ANDROID),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters["kotlin"] = _kotlin_string
    values = {
        "manifest": manifest,
        "trust": trust,
        "providers": [each for each in profile.accelerators if provider_file(profile.name, each) in graphs],
        "has_context": context_file(profile.name) in graphs,
        "libraries": PINNED,
        "qnn_options": QNN_OPTIONS,
    }
    files |= {name: templates.get_template(f"{name}.jinja").render(values).encode() for name in SOURCES}
    return {f"{profile.name}/{name}": content for name, content in files.items()}


def _kotlin_string(text: str | None) -> str:
    """JSON's escapes are Kotlin's, but for the form feed and the dollar that starts a template."""
    return re.sub(r"\\.|\$", lambda found: {"$": r"\$", r"\f": r"\u000c"}.get(found[0], found[0]), json.dumps(text))

"""Choose a bundle's target for a device, and load it there."""

from dataclasses import dataclass

from edgebean.bundle.manifest import Graph
from edgebean.bundle.reading import Bundle, host_runner
from edgebean.check.boards import load_on_board
from edgebean.check.phones import cure_for_chip, load_on_phone
from edgebean.check.result import Loaded
from edgebean.device.android.phone import Phone
from edgebean.device.board import Board
from edgebean.device.session import Session
from edgebean.errors import InputError
from edgebean.profiles import ANDROID, CPU, Profile
from edgebean.runtime.ort_runner import OrtRunner
from edgebean.settings import validate


@dataclass(frozen=True)
class Model:
    """A graph that is loaded on the device under `name`, and on the host to compare with."""

    name: str
    bundle: Bundle
    graph: Graph
    host: OrtRunner
    loaded: Loaded


def profile_in(bundle: Bundle, target: str) -> Profile:
    return validate(Profile, bundle.target(target.partition("@")[0]).profile, f"A target of {bundle.path}")


def profile_for(session: Session, bundle: Bundle, target: str | None) -> Profile:
    """The named target, or else the one for the device's chip. Neither a Jetson nor a phone gets `cpu` unasked."""
    device, is_phone = session.identity, isinstance(session, Phone)
    if target is not None:
        return profile_in(bundle, target)
    if device.chip is None:
        return profile_in(bundle, CPU)
    profiles = [profile_in(bundle, name) for name in bundle.manifest.targets]
    fitting = [each for each in profiles if each.chip == device.chip]
    fitting += [each for each in profiles if is_phone and each.backend == ANDROID and each.chip is None]
    if fitting:
        return fitting[0]
    cure = "Build for the board (see `edgebean targets`), or pass --target cpu."
    raise InputError(
        f"{session.name} is a {device.board} ({device.chip}), and {bundle.path} has no target for it: it has "
        f"{', '.join(bundle.manifest.targets)}.\n{cure_for_chip(device.chip) if is_phone else cure}"
    )


def load_model(
    session: Session, name: str, bundle: Bundle, profile: Profile, threads: int, provider: str | None = None
) -> Model:
    """On a phone, `provider` is the only one to try."""
    if isinstance(session, Phone):
        graph, loaded = load_on_phone(session, name, bundle, profile, threads, provider)
    elif isinstance(session, Board) and profile.backend != ANDROID and not provider:
        graph, loaded = load_on_board(session, name, bundle, profile, threads)
    else:
        raise InputError(f"{session.name} is no phone, and a phone's target or provider needs one. Add --device adb://")
    return Model(name, bundle, graph, host_runner(bundle.read(graph.file), graph.model), loaded)

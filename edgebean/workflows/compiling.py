"""`compile`. It needs no PyTorch, which takes longer to import than this takes to run."""

from collections.abc import Sequence
from contextlib import ExitStack

from edgebean.bundle.reading import Bundle
from edgebean.bundle.writing import edit
from edgebean.check.boards import require_fit
from edgebean.check.loading import load_model
from edgebean.check.result import Loaded
from edgebean.compile.step import compile_target
from edgebean.device.board import Board
from edgebean.device.connection import connect
from edgebean.device.session import Session
from edgebean.places import Place
from edgebean.profiles import CPU, Profile, load_profile
from edgebean.train.recipe import load_recipe
from edgebean.workflows.photos import load_photos


def compile(
    bundle: Place,
    *,
    targets: Sequence[Place] = (CPU,),
    device: str | None = None,
    data: Place | Sequence[Place] = (),
    unrelated: Place | None = None,
    aars: Sequence[Place] = (),
) -> list[Loaded]:
    """Make each target's files. With a device, suit them to it, build its engines, and return what it loaded.

    Qualcomm's simulator is scored on the test photos of `data`. `aars` replace a phone's pinned libraries.
    """
    profiles = [load_profile(target) for target in targets]
    with ExitStack() as stack:
        session = None if device is None else stack.enter_context(connect(device, aars))
        if session:
            profiles = [_as_on_device(session, profile) for profile in profiles]
        with edit(bundle) as draft:
            if CPU not in {*draft.manifest.targets, *(profile.name for profile in profiles)}:
                compile_target(draft, load_profile(CPU))
            dataset = None
            if data:
                settings = load_recipe(None, {}, base=draft.manifest.recipe)
                dataset = load_photos(data, (), unrelated, False, settings, draft, None, draft.manifest.labels)
            for profile in profiles:
                compile_target(draft, profile, dataset)
        if session is None:
            return []
        session.take_turn()
        return [load_model(session, profile.name, Bundle(bundle), profile, 1).loaded for profile in profiles]


def _as_on_device(session: Session, profile: Profile) -> Profile:
    if profile.backend != "tensorrt" or not isinstance(session, Board):
        return profile
    require_fit(session, profile)
    return profile.at(session.call("platform")["tensorrt"])

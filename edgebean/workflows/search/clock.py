"""A search's time limit. It counts the time of earlier runs too, so a resumed build keeps its winner."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import get_ident
from time import monotonic

import optuna
from torch.optim.optimizer import register_optimizer_step_pre_hook

# The share of the limit by which each phase has ended.
PHASES = {"timing": 0.25, "first round": 0.55, "final": 1.0}


class TimeUp(Exception):
    pass


class Clock:
    def __init__(self, study: optuna.Study, minutes: float) -> None:
        self._study, self._limit = study, 60 * minutes
        self._spent: dict[str, float] = study.user_attrs.get("seconds", dict.fromkeys(PHASES, 0.0))

    @property
    def minutes_spent(self) -> float:
        return sum(self._spent.values()) / 60

    @contextmanager
    def spending(self, phase: str, may_overrun: bool = False) -> Iterator[None]:
        """Raises TimeUp at once or at a step of training. A phase with nothing to show yet may use the others' time."""
        left = self._limit - sum(self._spent.values())
        if not may_overrun:
            so_far = sum(self._spent[name] for name, share in PHASES.items() if share <= PHASES[phase])
            left = min(left, PHASES[phase] * self._limit - so_far)
        start, thread = monotonic(), get_ident()

        def look(*_: object) -> None:
            # torch calls this for every optimizer in the process.
            if get_ident() == thread and monotonic() - start >= left:
                raise TimeUp

        look()
        try:
            with register_optimizer_step_pre_hook(look):
                yield
        finally:
            self._spent[phase] += monotonic() - start
            self._study.set_user_attr("seconds", self._spent)

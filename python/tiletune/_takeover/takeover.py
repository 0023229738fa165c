"""All the hooks of one call of `enable`."""

import math
import threading
import time
from typing import Any

from tiletune._load import native
from tiletune._takeover.account import Calm
from tiletune._takeover.cross_entropy import Detour
from tiletune._takeover.exposure import Exposure
from tiletune._takeover.hook import Hook, Watch
from tiletune._takeover.problem import Problem, must_not_experiment
from tiletune._takeover.services import services
from tiletune._takeover.stand_in import tensors_in
from tiletune._takeover.threads import other_positions, users_among
from tiletune._torch_private import hide_from_dynamo

_CALLS_BETWEEN_TICKS = 64
_REVIEW_SECONDS = 0.02
_LEAST_ALARM_SECONDS = 0.5

# At the host's pace, time saved on the device does not shorten a step. A hook that saves this much
# a call stays even so, since the program may be about to wait for the result.
_SURE_GAIN_MICROSECONDS = 200


class Takeover:
    def __init__(self, backend: str, force: bool) -> None:
        self.options = backend, force
        self._watch = Watch(self._tick)
        self.hooks = [Hook(service, backend, force, self._watch) for service in services(backend)]
        self._detour = Detour(self.hooks, backend, force, self._watch)
        self.is_on = False
        self._exposure = Exposure()
        self._next_review = 0.0
        self._parked = other_positions()
        self._calm_since = time.monotonic(), 0
        self._alarm: threading.Timer | None = None
        self._changing = threading.Lock()

    def start(self) -> None:
        _, force = self.options
        with self._changing:
            for hook in self.hooks:
                hook.attach()
            self._detour.follow_hooks()
            self._watch.next_tick = math.inf if force else 0
            self._watch.is_stirred = self.is_on = True

    def stop(self) -> None:
        with self._changing:
            self.is_on = False
            self._set_alarm(None)
            for hook in self.hooks:
                hook.detach()
            self._detour.follow_hooks()

    def _tick(self, args: tuple[Any, ...]) -> None:
        watch = self._watch
        watch.next_tick = watch.calls + _CALLS_BETWEEN_TICKS
        # A look at an event would spoil a graph's capture, in this thread or another.
        if len(users_among(watch.callers)) > 1 or must_not_experiment(self.options[0].lower()):
            return
        gpu = next((tensor.device for tensor in tensors_in(args) if tensor.is_cuda), None)
        if gpu is not None and self._exposure.sample(gpu):
            watch.next_tick = watch.calls + 4
        elif time.monotonic() >= self._next_review:
            self._review()

    def _review(self) -> None:
        """PyTorch reads its table of kernels with no lock, so only its sole user may change it."""
        is_alone = users_among(self._watch.callers) <= {threading.current_thread()}
        if not is_alone or not self._changing.acquire(blocking=False):
            return
        try:
            if self.is_on:
                self._rest_and_wake(time.monotonic())
        finally:
            self._changing.release()

    def _rest_and_wake(self, now: float) -> None:
        watch = self._watch
        self._next_review = now + _REVIEW_SECONDS
        due = [hook for hook in self.hooks if now >= (hook.account.rests_until or math.inf)]
        # A thread that has moved since the last hook went may be using just the resting operators.
        if due and other_positions() <= self._parked:
            for hook in due:
                hook.attach()
            self._detour.follow_hooks()
            watch.is_stirred = True
        if watch.is_stirred:
            watch.is_stirred, self._calm_since = False, (now, watch.calls)
            self._exposure.start_over()

        calm = Calm(now - self._calm_since[0], watch.calls - self._calm_since[1])
        for hook in self.hooks:
            account = hook.account
            if not account.rests_until and account.review(now, self._exposure.share, calm):
                self._rest(hook, now)
        if self._exposure.is_host_bound():
            self._relieve_the_host(now)
        if self._alarm is None:
            ends = [end for hook in self.hooks if (end := hook.account.rests_until)]
            self._set_alarm(max(min(ends) - now, _LEAST_ALARM_SECONDS) if ends else None)

    def _rest(self, hook: Hook, now: float) -> None:
        if hook.may_rest():
            hook.account.rest(now)
            hook.detach()
            self._detour.follow_hooks()
            self._parked = other_positions()

    def _relieve_the_host(self, now: float) -> None:
        """The hooks that gain least go first, since that may be enough for the host to lead."""
        self._exposure.start_over()
        gains = {hook: hook.mean_gain() for hook in self.hooks if hook.is_on and hook.may_rest()}
        least = min(gains.values(), default=math.inf)
        for hook, gain in gains.items():
            if gain == least < _SURE_GAIN_MICROSECONDS:
                self._rest(hook, now)

    def _set_alarm(self, seconds: float | None) -> None:
        """If all the hooks that the program uses are resting, nothing else would wake them."""
        if self._alarm is not None:
            self._alarm.cancel()
        self._alarm = None
        if seconds is not None:
            self._alarm = threading.Timer(seconds, native.call_in_main_thread, [self._ring])
            self._alarm.daemon = True
            self._alarm.start()

    def _ring(self) -> None:
        self._alarm = None
        self._review()

    def replacements(self) -> list[dict[str, Any]]:
        # A change of settings starts a problem afresh, and then its latest entry stands.
        rows: dict[tuple[str, str], dict[str, Any]] = {}
        for hook in self.hooks:
            for problem in list(hook.problems.values()):
                row = _row(hook, problem)
                key = row["operator"], row["problem"]
                row["calls"] += rows[key]["calls"] if key in rows else 0
                rows[key] = row
        return list(rows.values())


def _row(hook: Hook, problem: Problem) -> dict[str, Any]:
    if not must_not_experiment(hook.device_type):
        problem.conclude()
    theirs, ours = problem.times or (None, None)
    is_idle = hook.account.rests_until is not None and (problem.is_ours or problem.is_open)
    is_ours = problem.is_ours and not is_idle
    status = "hook does not pay" if is_idle else problem.status.value
    return {
        "operator": hook.service.op.name(),
        "problem": problem.text,
        "calls": problem.calls,
        "ours": is_ours,
        "pytorch_us": theirs,
        "tiletune_us": ours,
        "status": f"{status}: {problem.refusal}" if problem.refusal else status,
    }


hide_from_dynamo(Takeover._ring)

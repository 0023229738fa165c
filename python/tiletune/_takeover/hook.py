"""The kernel that takes the place of one of PyTorch's, and the account of whether that pays."""

import math
import threading
from collections.abc import Callable
from typing import Any

import torch

from tiletune import _torch_private as private
from tiletune._load import native
from tiletune._takeover.account import Account
from tiletune._takeover.override import Kernel, Override
from tiletune._takeover.problem import Problem, must_not_experiment
from tiletune._takeover.services import SHARED_KERNEL, Service

MAX_PROBLEMS = 4096
"""A hook that has seen more forgets them all. Their verdicts are still in the cache."""

# The first call of a problem costs the host as much as this many others.
_PASSES_OF_A_MEETING = 5

# No tensor has this key, so a kernel with it runs only when it is called by name.
_SPARE_KEY = "PrivateUse3"


class Watch:
    """What the hooks tell their owner, whose `tick` they give a call's arguments now and then."""

    def __init__(self, tick: Callable[[tuple[Any, ...]], None]) -> None:
        self.tick = tick
        self.calls = 0
        self.next_tick: float = 0
        """The value of `calls` at which to tick."""
        self.callers: set[threading.Thread] = set()
        self.is_stirred = False
        """Whether a problem has been new, or has been called while it awaits a verdict."""

    def note_caller(self) -> None:
        self.callers.add(threading.current_thread())


class Hook:
    def __init__(self, service: Service, backend: str, force: bool, watch: Watch) -> None:
        self.service, self._force, self._watch = service, force, watch
        self.device_type = backend.lower()
        self.problems: dict[bytes | None, Problem] = {}
        self.account = Account()
        self._ignored = sum(1 << i for i, taker in enumerate(service.takers) if taker == "_")
        self.is_on = False

        op = service.op
        self._override = Override(op, backend)
        own_kernels = self._override.own_kernels
        self._pytorch: Kernel = self._run_by_key
        if own_kernels:
            self._boxed = private.boxed_kernel(op, backend)
            self._pytorch = self._run_with_numbers if service.is_elementwise else self._boxed
        self._by_key = private.direct_call(op, _SPARE_KEY if own_kernels else SHARED_KERNEL)

    def attach(self) -> None:
        self.account.reopen()
        for problem in [] if self.is_on else list(self.problems.values()):
            problem.resume()
        self.is_on = True
        has_spare = self._override.own_kernels and self.service.is_elementwise
        self._override.put(self._handle, **({_SPARE_KEY: self._boxed} if has_spare else {}))

    def detach(self) -> None:
        self.is_on = False
        self._override.remove()

    def may_rest(self) -> bool:
        """A rest could begin between a checkpoint's two passes, which must use one kernel."""
        problems = list(self.problems.values())
        return not any(p.was_checkpointed and (p.runs_ours or p.is_open) for p in problems)

    def mean_gain(self) -> float:
        """The microseconds that it saves the device, for each call that it has seen. Until all its
        problems have their verdicts, that could be anything."""
        problems = list(self.problems.values())
        if not problems or any(problem.awaits_verdict for problem in problems):
            return math.inf
        saved = sum(problem.calls * problem.gain for problem in problems if problem.is_ours)
        return saved / sum(problem.calls for problem in problems)

    def _handle(self, /, *args: Any, **kwargs: Any) -> Any:
        if not self.is_on:
            return self._pytorch(*args, **kwargs)
        watch, account = self._watch, self.account
        watch.note_caller()
        watch.calls += 1
        account.passes += 1
        if watch.calls >= watch.next_tick:
            watch.tick(args)

        key = native.problem_key(args, kwargs, self._ignored)
        if (problem := self.problems.get(key)) is None:
            return self._meet(key, args, kwargs)
        problem.calls += 1
        if problem.is_open:
            account.has_hope = watch.is_stirred = True
        elif problem.runs_ours:
            account.balance += problem.gain
            if not problem.was_checkpointed:
                problem.note_checkpoint()
        else:
            return self._pytorch(*args, **kwargs)
        return problem.run(args, kwargs)

    def _meet(self, key: bytes | None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if key is None or must_not_experiment(self.device_type):
            return self._pytorch(*args, **kwargs)
        self.account.passes += _PASSES_OF_A_MEETING
        self._watch.is_stirred = True
        with private.no_torch_function():
            problem = Problem(self.service, self._pytorch, self.account, args, kwargs)
            returned = (problem.force_first if self._force else problem.run_first)(args, kwargs)
        if len(self.problems) >= MAX_PROBLEMS:
            self.problems.clear()
        self.problems[key] = problem
        return returned

    def _run_with_numbers(self, /, *args: Any, **kwargs: Any) -> Any:
        """A number that PyTorch had wrapped as a tensor arrives bare. Only a call by key wraps it
        again, and that passes through Python once more."""
        if isinstance(args[0], torch.Tensor) and isinstance(args[1], torch.Tensor):
            return self._boxed(*args, **kwargs)
        # The spare key may have gone with the hook, during this very call.
        if not self._override.is_in_place:
            return self.service.op(*args, **kwargs)
        self.account.passes += 1
        return self._run_by_key(*args, **kwargs)

    def _run_by_key(self, /, *args: Any, **kwargs: Any) -> Any:
        with private.no_torch_function():
            return self._by_key(*args, **kwargs)


private.hide_from_dynamo(Hook._handle)

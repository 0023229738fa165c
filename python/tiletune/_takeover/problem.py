"""The calls of one operator with one layout of arguments, and which side runs them."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import Enum
from typing import Any
from weakref import WeakSet

import torch

from tiletune._load import native
from tiletune._takeover import contest, prospects
from tiletune._takeover.account import Account
from tiletune._takeover.override import Kernel
from tiletune._takeover.services import Arguments, Keywords, Service
from tiletune._takeover.stand_in import StandIn, tensors_in
from tiletune._torch_private import checkpoint_in_force, is_in_backward_pass

HAND_OVER_MICROSECONDS = 10
"""What a hooked call costs the host when it runs our kernel, beyond when it runs PyTorch's."""
_NOISE = 0.03
_MOST_FAILURES = 4


class Status(Enum):
    tuning = "being tuned"
    timing = "being timed"
    faster = "faster"
    forced = "forced"
    not_faster = "not faster"
    no_prospect = "no gain to expect"
    deterministic = "deterministic"
    unsupported = "not supported"


class _Thread(threading.local):
    is_busy = False
    """Whether a call is being timed or rehearsed. The operators that it calls must then not be."""


_thread = _Thread()


@contextmanager
def _busy() -> Iterator[None]:
    _thread.is_busy = True
    try:
        yield
    finally:
        _thread.is_busy = False


def must_not_experiment(device_type: str) -> bool:
    return _thread.is_busy or (device_type == "cuda" and torch.cuda.is_current_stream_capturing())


def describe(value: Any) -> str:
    """All of an argument that tells one problem from another."""
    if isinstance(value, list):
        return f"[{', '.join(map(describe, value))}]"
    if not isinstance(value, torch.Tensor):
        return "float" if isinstance(value, float) and value else str(value).removeprefix("torch.")
    text = describe(value.dtype) + describe([*value.shape])
    if not value.is_contiguous():
        text += f" strides {describe([*value.stride()])}"
    offset = value.data_ptr() % prospects.VECTOR_BYTES
    return f"{text} at +{offset}" if offset else text


class Problem:
    """PyTorch runs the first call. So it has accepted the arguments, and has shown the types and
    layouts of the results, before our kernel is given any."""

    def __init__(
        self, service: Service, pytorch: Kernel, account: Account, args: Arguments, kwargs: Keywords
    ) -> None:
        self._service, self._pytorch, self._account = service, pytorch, account
        named = (f"{name}={describe(value)}" for name, value in kwargs.items())
        self.text = ", ".join([*map(describe, args), *named])
        self.calls = 1
        self.refusal = ""
        self.times: tuple[float, float] | None = None
        """PyTorch's microseconds on the device, and ours."""
        self.gain = 0.0
        """The microseconds that a call saves, less the hand-over."""
        self.status = Status.unsupported
        self.is_open = False
        """Whether a verdict is awaited, or has yet to take effect."""
        self.runs_ours = False
        self.was_checkpointed = False
        self._checkpoints: WeakSet[object] = WeakSet()
        self._has_missed_calls = False
        self._failures = 0

    @property
    def is_ours(self) -> bool:
        return self.status in (Status.faster, Status.forced)

    @property
    def awaits_verdict(self) -> bool:
        return self.status in (Status.tuning, Status.timing)

    def resume(self) -> None:
        """PyTorch has run its calls while the hook was out, so ours must take over anew."""
        if self.status is Status.faster or self.awaits_verdict:
            self.runs_ours, self.is_open, self._has_missed_calls = False, True, True

    def _become(self, status: Status) -> None:
        self.status = status
        self.is_open = status in (Status.tuning, Status.timing, Status.faster, Status.not_faster)
        self.runs_ours = status is Status.forced or (self.runs_ours and self.is_open)

    def _refuse(self, reason: object) -> None:
        self.refusal = str(reason)
        self._become(Status.unsupported)

    def _learn(self, args: Arguments, kwargs: Keywords, shapes: list[Any], returned: Any) -> None:
        """Makes the stand-in. `shapes` are those of the written arguments, before the call."""
        if shapes != [tensor.shape for tensor in self._service.written(args, kwargs)]:
            raise native.Error("PyTorch resizes the output")
        self._stand_in = StandIn(self._service, args, kwargs, returned)

    def run_first(self, args: Arguments, kwargs: Keywords) -> Any:
        shapes = [tensor.shape for tensor in self._service.written(args, kwargs)]
        returned = self._pytorch(*args, **kwargs)

        mode = native.settings().mode
        tensors = tensors_in(args) + tensors_in(returned)
        if mode == "default" or torch.are_deterministic_algorithms_enabled():
            self._become(Status.deterministic)
        elif not prospects.may_gain(self._service.gains, tensors):
            self._become(Status.no_prospect)
        else:
            try:
                self._learn(args, kwargs, shapes, returned)
            except native.Error as error:
                self._refuse(error)
                return returned
            self._ask_for_plans(args, kwargs, returned)
            self.note_checkpoint()
            if self.status is Status.tuning and mode == "strict":
                self._refuse("the mode is strict, and no cache has a winner")
        return returned

    def force_first(self, args: Arguments, kwargs: Keywords) -> Any:
        """PyTorch's call is a rehearsal: what it wrote is put back, and then our kernel runs."""
        shapes = [tensor.shape for tensor in self._service.written(args, kwargs)]
        changed = self._service.changed(args, kwargs)
        with _busy():
            before = [tensor.clone() for tensor in changed]
            returned = self._pytorch(*args, **kwargs)
            try:
                self._learn(args, kwargs, shapes, returned)
                self._stand_in.check(args, kwargs, returned)
            except native.Error as error:
                self._refuse(error)
                return returned
            for tensor, values in zip(changed, before, strict=True):
                tensor.data.copy_(values)  # Autograd may have saved it, and must see no change.
        self._become(Status.forced)
        return self.run(args, kwargs)

    def run(self, args: Arguments, kwargs: Keywords) -> Any:
        if self.is_open:
            experiments = not must_not_experiment(self._stand_in.device.type)
            if experiments and self.status is Status.tuning:
                self._ask_for_plans(args, kwargs)
            if experiments:
                self.conclude()
            is_contest = experiments and self.status is Status.timing
            self._choose_side(is_contest)
            if is_contest and self._contest.wants(self.runs_ours):
                return self._run_timed(args, kwargs)
        if self.runs_ours and (returned := self._run_ours(args, kwargs)) is not None:
            return returned
        return self._pytorch(*args, **kwargs)

    def _choose_side(self, is_contest: bool) -> None:
        """A checkpoint's recomputation must round as its forward pass did, or a router might choose
        other experts. So the side stays until the checkpoints that have called it are gone."""
        if self._has_missed_calls:
            self._has_missed_calls = False
            self.note_checkpoint()  # It stands for those that the hook did not see.
        is_recomputing = is_in_backward_pass() and checkpoint_in_force() is not None
        if not self._checkpoints and not is_recomputing:
            is_our_turn = is_contest and self._contest.is_our_turn()
            self.runs_ours = is_our_turn or self.status is Status.faster
            self.is_open = self.awaits_verdict
        self.note_checkpoint()

    def note_checkpoint(self) -> None:
        if (checkpoint := checkpoint_in_force()) is not None:
            self._checkpoints.add(checkpoint)
            self.was_checkpointed = True

    def _run_ours(self, args: Arguments, kwargs: Keywords) -> Any:
        is_forced = self.status is Status.forced
        returned = self._stand_in.run(args, kwargs, is_forced)
        if returned is None and not is_forced:
            self._failures += 1
            if self._failures >= _MOST_FAILURES:
                self._refuse("our kernel often could not run, as for lack of memory")
        return returned

    def _ask_for_plans(self, args: Arguments, kwargs: Keywords, returned: Any = None) -> None:
        try:
            plans = self._stand_in.plans(args, kwargs, returned)
        except native.Error as error:
            self._refuse(error)
            return
        if plans is None:
            self._become(Status.tuning)
            return
        device = self._stand_in.device
        gpu = torch.cuda.get_device_name(device) if device.type == "cuda" else "emulator"
        subject = f"{torch.__version__}; {gpu}; {self._service.op.name()}({self.text}); {plans}"
        self._contest = contest.Contest(subject)
        self._become(Status.timing)
        if times := native.find_verdict(subject):
            self._decide(*times)

    def _run_timed(self, args: Arguments, kwargs: Keywords) -> Any:
        is_ours = self.runs_ours
        self._account.balance -= contest.COST_MICROSECONDS
        with _busy(), self._contest.timing(self._stand_in.device) as lap:
            returned = self._run_ours(args, kwargs) if is_ours else self._pytorch(*args, **kwargs)
        if returned is None:
            return self._pytorch(*args, **kwargs)
        self._contest.add(is_ours, lap)
        return returned

    def conclude(self) -> None:
        """Reaches a verdict, if the GPU has run enough of the timed calls."""
        if self.status is not Status.timing or not (times := self._contest.outcome()):
            return
        self._decide(*times)
        # Writing to the cache may wait for a lock. Python refuses a new thread during its exit.
        with suppress(RuntimeError):
            arguments = (self._contest.subject, *times)
            threading.Thread(None, native.save_verdict, "tiletune", arguments, daemon=False).start()

    def _decide(self, theirs: float, ours: float) -> None:
        self.times = theirs, ours
        self.gain = theirs - ours - HAND_OVER_MICROSECONDS
        self._become(Status.faster if self.gain > _NOISE * theirs else Status.not_faster)
        if self.status is Status.faster:
            # The hook has been charged for the calls so far, and later ones will be like them.
            self._account.balance += self.calls * self.gain

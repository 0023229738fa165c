"""Speeding up a PyTorch model that does not call tiletune itself."""

import threading
from typing import Any

from tiletune._load import HAS_TORCH, TORCH_OBSTACLE, native
from tiletune._replacements import Replacements, compiled_rows

if HAS_TORCH:
    from tiletune._takeover.takeover import Takeover

_lock = threading.Lock()
_latest: "Takeover | None" = None


def enable(force: bool = False) -> None:
    """Has PyTorch's own operators run tiletune's kernels, wherever those prove faster.

    PyTorch's kernels run until ours have been tuned in the background and timed against them.
    With `force`, a call waits for our kernel, and uses it wherever it is valid, faster or not.
    """
    global _latest
    if not HAS_TORCH:
        raise native.Error(f"enable: {TORCH_OBSTACLE}")
    if not isinstance(force, bool):
        raise native.Error(f"enable: force is {force!r}, and must be True or False")
    backend = "CPU" if native.settings().device == "emulator" else "CUDA"
    with _lock:
        if _latest is not None and _latest.options != (backend, force):
            _latest.stop()
        if _latest is None or not _latest.is_on:
            _latest = Takeover(backend, force)
        _latest.start()


def disable() -> None:
    """Gives PyTorch its own kernels back."""
    with _lock:
        if _latest is not None:
            _latest.stop()


def replacements() -> list[dict[str, Any]]:
    """A dict for each problem seen since `enable`, the greatest gain first. It prints as a table.

    The kernels that graphs of `torch.compile(backend="tiletune")` have called are listed too.
    The keys are `operator`, `problem`, `calls`, `ours`, `pytorch_us`, `tiletune_us` and `status`.
    """
    return Replacements((_latest.replacements() if _latest is not None else []) + compiled_rows())

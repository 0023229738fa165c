"""Settings and counters of the whole process."""

from collections.abc import Callable
from numbers import Real
from typing import Any

from tiletune._load import native

_SETTINGS = [name for name in dir(native.Settings) if not name.startswith("_")]
_PATHS = ("cache", "misses")


def settings() -> dict[str, Any]:
    """The settings in force. A path that is not set is None."""
    values = {name: getattr(native.settings(), name) for name in _SETTINGS}
    return values | {name: None for name in _PATHS if not values[name].name}


def configure(**changes: Any) -> None:
    """Changes some of the settings, and forgets the plans that were chosen under the old ones."""
    chosen = native.settings()
    for name, value in changes.items():
        if name not in _SETTINGS:
            raise native.Error(f"configure: {name} is none of: {', '.join(_SETTINGS)}")
        try:
            setattr(chosen, name, "" if value is None and name in _PATHS else value)
        except TypeError:
            hint = ", and must be a list" if isinstance(getattr(chosen, name), list) else ""
            raise native.Error(f"configure: {name} cannot be {value!r}{hint}") from None
    native.configure(chosen)


def stats() -> dict[str, int]:
    """Candidates `compiled` and `timed`, and problems `tuned` and `reused` from a cache."""
    return native.stats()


def synchronize() -> None:
    """Waits for all the work on the current device, and raises if any of it failed."""
    native.synchronize()


def wait_for_tuning(seconds: float | None = None) -> bool:
    """Waits until nothing is queued for tuning in the background, or for at most `seconds`.

    Returns whether nothing is queued.
    """
    if seconds is not None and not isinstance(seconds, Real):
        raise native.Error(f"wait_for_tuning: seconds is {seconds!r}, and must be a number or None")
    return native.wait_for_tuning(None if seconds is None else float(seconds))


def prepare(function: Callable[..., object], /, *args: Any, **kwargs: Any) -> None:
    """Calls `function`, tuning and loading each kernel that it calls instead of running it."""

    def call() -> None:
        function(*args, **kwargs)

    native.prepare(call)

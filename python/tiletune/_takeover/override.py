"""A Python kernel of ours in PyTorch's table of kernels."""

import warnings
from collections.abc import Callable
from typing import Any

import torch

from tiletune import _torch_private as private

Kernel = Callable[..., Any]

# A kernel may be removed from inside one of its own calls. This keeps its C++ side alive meanwhile.
_last_registered: dict[tuple[private.Overload, str], Kernel] = {}


class Override:
    def __init__(self, op: private.Overload, key: str) -> None:
        self._op, self._key = op, key
        self.own_kernels = private.kernels_of(op, key)
        """What PyTorch has under that dispatch key."""
        self._library: torch.library.Library | None = None

    @property
    def is_in_place(self) -> bool:
        return self._library is not None

    def put(self, kernel: Kernel, **under_other_keys: Kernel) -> None:
        """Does nothing if ours is there already, or another library's."""
        op, key = self._op, self._key
        if self.is_in_place or private.kernels_of(op, key) != self.own_kernels:
            return
        self._library = torch.library.Library(op.namespace, "IMPL")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            for each_key, each in (under_other_keys | {key: kernel}).items():
                self._library.impl(op, each, each_key, allow_override=True)
        _last_registered[op, key] = private.boxed_kernel(op, key)

    def remove(self) -> None:
        """A library that has put a kernel over ours may call ours, which then stays, to pass on."""
        kernels = private.kernels_of(self._op, self._key)
        if self._library is not None and len(kernels) == len(self.own_kernels) + 1:
            private.unregister(self._library)
            self._library = None

"""What `Kernel` and `LineKernel` share: calls, copies, compiling and a backward pass."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any
from weakref import WeakValueDictionary

from tiletune import _foreign
from tiletune._kernel_parameters import Parameters
from tiletune._load import HAS_TORCH, TORCH_OBSTACLE, is_compiling, native
from tiletune._operation import is_torch, needs_gradient, with_python_numbers
from tiletune._values import describe

if HAS_TORCH:
    import torch

    from tiletune import _tensors
    from tiletune._torch.kernel_function import make_function

_SPEC_FIELDS = (
    *("source", "entry", "version", "macros", "options", "include_directories", "borrow"),
    *("tolerance", "tolerance_of_largest", "integer_tolerance", "generate_data", "partial_outputs"),
)

_numbers = itertools.count()
KERNELS: WeakValueDictionary[int, "AnyKernel"] = WeakValueDictionary()
"""Users' kernels, by the number that stands for each in PyTorch's graphs."""


def for_each_candidate(calls: Callable[[], object], check: Callable[[str], object]) -> None:
    """For tests. Runs `calls` once for each candidate of the kernels that it calls on this thread,
    and after each run passes `check` the names of the candidates that ran."""
    native.for_each_candidate(calls, check)


def make_spec(title: str, arguments: Mapping[str, Any]) -> native.KernelSpec:
    """From those of a kernel's arguments that are plain data."""
    spec = native.KernelSpec()
    for field in arguments.keys() & _SPEC_FIELDS:
        try:
            setattr(spec, field, arguments[field])
        except TypeError:
            raise native.Error(f"{title}: {field} cannot be {arguments[field]!r:.80}") from None
    spec.name, spec.headers = title, dict(arguments["headers"] or {})
    return spec


class AnyKernel:
    for_each_candidate = staticmethod(for_each_candidate)

    def _define(self, arguments: dict[str, Any]) -> None:
        """Makes the native kernel from the constructor's arguments, and calls `_adopt`."""
        raise NotImplementedError

    def _adopt(
        self, arguments: dict[str, Any], parameters: Parameters, kernel: native.Kernel
    ) -> None:
        self._arguments, self._parameters, self._native = arguments, parameters, kernel
        self._name: str = arguments["name"] or arguments["entry"]
        self._run = kernel.run
        self._has_optional = bool(parameters.optional)
        self._least_count = min(parameters.written, default=-1) + 1
        self._number = next(_numbers)
        KERNELS[self._number] = self

    def __deepcopy__(self, memo: object) -> "AnyKernel":
        return self  # It never changes, and its rules need not be copyable.

    def __getstate__(self) -> dict[str, Any]:
        return self._arguments

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._define(state)

    def __getitem__(self, grid: object) -> None:
        raise native.Error(f"{self._name}: its grid rule gives the grid, so call it without [...]")

    def __call__(self, /, *args: Any, **kwargs: Any) -> None:
        """Queues the best candidate on the current stream, finding it first if need be."""
        if kwargs or self._has_optional or len(args) < self._least_count:
            args = self._parameters.bind(args, kwargs)
        if not is_compiling() and self._run(args):
            return
        args = with_python_numbers(args)
        if not is_torch(args):
            _foreign.run_kernel(self._name, self._native, args, self._parameters.written)
            return
        if needs_gradient(args):
            named = zip(self._parameters.names, args, strict=False)
            which = ", ".join(name for name, arg in named if name and needs_gradient([arg]))
            raise native.Error(
                f"{self._name}: a Kernel has no backward pass, and an argument needs a gradient"
                f"{which and f' ({which})'}; attach one with as_function"
            )
        _tensors.check_arguments(self._name, args)
        kinds, *groups = _tensors.pack(self._name, args, self._parameters.written, takes_none=True)
        kernel = torch.ops.tiletune.kernel
        (kernel.with_floats if "f" in kinds else kernel.default)(self._number, kinds, *groups)

    def compile(
        self, /, *args: Any, architecture: str = "sm_90", **kwargs: Any
    ) -> list[dict[str, Any]]:
        """Compiles every valid candidate for these arguments, and runs nothing. It needs no GPU,
        and the tensors may be on any device, such as `meta`.

        Returns a dict for each, with its `candidate`, `registers`, `spilled_bytes`, `shared_bytes`
        and `error`, which is None if it compiles. If none does, that is an error.
        """
        described = tuple(map(describe, with_python_numbers(self._parameters.bind(args, kwargs))))
        every = self._native.compile(described, str(architecture))
        if all(one.error for one in every):
            raise native.Error(
                f"{self._name}: {every[0].name or 'it'} does not compile:\n{every[0].error}"
            )
        return [
            {
                "candidate": one.name,
                "registers": one.registers,
                "spilled_bytes": one.spilled_bytes,
                "shared_bytes": one.shared_bytes,
                "error": one.error or None,
            }
            for one in every
        ]

    def as_function(
        self, outputs: Callable[..., Any], backward: Callable[..., Mapping[str, Any]]
    ) -> Callable[..., Any]:
        """A function that returns this kernel's outputs and has a gradient, also in torch.compile.

        `outputs` takes the kernel's other arguments, by their names, and allocates the outputs.
        `backward` takes any of those, any output `y`, and its incoming gradient `grad_y`. It
        returns a dict from the name of each input to its gradient.
        """
        if not HAS_TORCH:
            raise native.Error(f"{self._name}: {TORCH_OBSTACLE}")
        every = self._parameters.all
        if any(one.role == native.Role.inout for one in every):
            raise native.Error(
                f"{self._name}: a function may not change its arguments, as `inout` does"
            )
        scratch = self._arguments.get("scratch")
        written = [one for one in every if one.role == native.Role.out]
        # The source's last `Output` parameters may be scratch, which only `out` tells apart.
        names = [one.name for one in written if one.is_required or not scratch]
        if not names or not all(names):
            raise native.Error(
                f"{self._name}: as_function needs the outputs' names; give them in `out`"
            )
        return make_function(self._name, self, self._parameters.names, names, outputs, backward)

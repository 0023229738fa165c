"""Calls on the arrays of libraries other than PyTorch: CuPy's, and NumPy's on the emulator."""

import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from tiletune._load import TORCH_OBSTACLE, native
from tiletune._values import describe, is_array


def refuse_unusable_torch(name: str, operands: Sequence[Any]) -> None:
    if TORCH_OBSTACLE and any(type(x).__module__.startswith("torch") for x in operands):
        raise native.Error(f"{name}: {TORCH_OBSTACLE}")


class Library:
    """The library that a call's arrays come from."""

    def __init__(self, name: str, operands: Sequence[Any]) -> None:
        refuse_unusable_torch(name, operands)
        self.arrays = [operand for operand in operands if is_array(operand)]
        if not self.arrays:
            kinds = ", ".join(type(operand).__name__ for operand in operands)
            raise native.Error(f"{name}: it needs a tensor, and is given ({kinds})")
        homes = sorted({type(array).__module__.partition(".")[0] for array in self.arrays})
        if homes not in (["cupy"], ["numpy"]):
            raise native.Error(
                f"{name}: tensors must all be PyTorch's or all CuPy's, not of {' and '.join(homes)}"
            )
        self.module = sys.modules[homes[0]]
        self._on_gpu = homes == ["cupy"]

    def device(self) -> AbstractContextManager[Any]:
        return self.arrays[0].device if self._on_gpu else nullcontext()

    def stream(self) -> int:
        return int(self.module.cuda.get_current_stream().ptr) if self._on_gpu else 0

    def export(self, operands: Sequence[Any]) -> tuple[Any, ...]:
        # We run on the array's own stream, so it need not wait for anything.
        stream = -1 if self._on_gpu else None
        return tuple(
            x.__dlpack__(stream=stream, max_version=(1, 0)) if is_array(x) else x for x in operands
        )

    def empty(self, dtype: str, sizes: Sequence[int], strides: Sequence[int]) -> Any:
        """A dense array whose dimensions lie in memory in the order of these strides."""
        order = sorted(range(len(sizes)), key=lambda dim: -strides[dim])
        memory = self.module.empty([sizes[dim] for dim in order], dtype)
        return memory.transpose([order.index(dim) for dim in range(len(sizes))])


def check_writable(name: str, array: Any) -> None:
    if not is_array(array) or not getattr(array.flags, "writeable", True):
        raise native.Error(f"{name}: an output must be an array that can be written")


def run(
    name: str,
    operation: native.Operation,
    arguments: Sequence[Any],
    outs: Sequence[Any],
    converts: bool,
) -> Sequence[Any]:
    """Returns the results: `outs`, or if there are none, new arrays."""
    library = Library(name, [*arguments, *outs])
    for out in outs:
        check_writable(name, out)
    # An expression broadcasts and converts to its output, and checks that itself.
    layouts = [] if outs and converts else operation.results(tuple(map(describe, arguments)))
    for out, (dtype, sizes, _) in zip(outs, layouts, strict=False):
        if (str(out.dtype), list(out.shape)) != (dtype, sizes):
            raise native.Error(
                f"{name}: out is {out.dtype} {list(out.shape)}, and must be {dtype} {sizes}"
            )
    with library.device():
        results = outs if len(outs) == 1 else [library.empty(*layout) for layout in layouts]
        operation.launch(library.export(arguments), library.export(results), library.stream())
        # Several outputs are written through copies, so that one may be an input.
        for out, result in zip(outs if len(outs) > 1 else (), results, strict=False):
            out[...] = result
    return outs or results


def uniform(name: str, like: Any, shape: Sequence[int]) -> Any:
    library = Library(name, [like])
    with library.device():
        return library.module.random.random(shape).astype(like.dtype)


def random_seed(name: str, like: Any) -> Any:
    library = Library(name, [like])
    with library.device():
        return library.module.random.randint(2**62, size=1, dtype="int64").reshape(())


def run_kernel(
    name: str, kernel: native.Kernel, operands: Sequence[Any], written: Sequence[int]
) -> None:
    library = Library(name, operands)
    for position, operand in enumerate(operands):
        if position in written and operand is not None:
            check_writable(name, operand)
    with library.device():
        kernel.launch(library.export(operands), library.stream())

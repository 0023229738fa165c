"""The operators that have a record in C++, which is every one that is not elementwise."""

from collections.abc import Sequence
from typing import Any

from tiletune import _foreign
from tiletune._batching import AlongDims, AlongLast, Broadcast, Structure
from tiletune._expression import Symbol
from tiletune._load import HAS_TORCH, native
from tiletune._operation import Arguments, Operation, needs_gradient
from tiletune._values import is_array

if HAS_TORCH:
    import torch

    from tiletune import _tensors
    from tiletune._torch_private import has_autocast_rule


def _structure_of(record: native.Record) -> Structure:
    kinds = [parameter.kind for parameter in record.parameters]
    names = [parameter.name for parameter in record.parameters]
    if record.name == "matmul":
        return Broadcast(factors=(0, 1))
    if "LastSizes" in kinds:
        return AlongLast(kinds.index("LastSizes"))
    # A list of sizes would have to change with the batch.
    if "int[]" not in kinds and (along := {"Dim", "Dims"} & {*kinds}):
        return AlongDims(
            kinds.index(along.pop()), names.index("keepdim") if "keepdim" in names else None
        )
    return Structure()


class Operator(Operation):
    """`wanted` says which of the record's results it gives: by default, the required ones."""

    def __init__(self, record: native.Record, wanted: Sequence[bool] | None = None) -> None:
        self.record = record
        self.wanted = list(wanted or [not is_optional for is_optional in record.results.values()])
        parameters = record.parameters
        names = [parameter.name for parameter in parameters]
        super().__init__(
            record.name, native.Operator(record, self.wanted), names, _structure_of(record)
        )
        self.result_count = sum(self.wanted)
        self.internal_slots = [slot for slot, p in enumerate(parameters) if p.is_internal]

        # torch.compile cannot read the record, so what a call needs of it is copied here.
        self._kinds = [parameter.kind for parameter in parameters]
        self._optional = [parameter.may_be_none for parameter in parameters]
        self._is_backward = record.is_backward
        self._takes_dtype_from_out = record.takes_dtype_from_out
        self._autocast = record.autocast.name if HAS_TORCH else "nothing"
        if self._autocast == "float32_result_as_pytorch":
            self._autocast = "float32_result" if has_autocast_rule(self.name) else "nothing"
        self.autocasts = self._autocast != "nothing"

    def __call__(self, *arguments: Any, out: Any = None) -> Any:
        arguments += (None,) * len(self.internal_slots)
        if out is None and self.autocasts:
            arguments = self._under_autocast(arguments)
        elif out is not None and self._takes_dtype_from_out:
            arguments = self._with_dtype(arguments, getattr(out, "dtype", None))
        return self.call(arguments, out)

    def _with_dtype(self, arguments: Arguments, dtype: Any) -> Arguments:
        """The arguments with this `dtype`, unless they have one."""
        slot = self.parameters.index("dtype")
        return (
            arguments
            if arguments[slot] is not None
            else (*arguments[:slot], dtype, *arguments[slot + 1 :])
        )

    def _under_autocast(self, arguments: Arguments) -> Arguments:
        if self._autocast == "lowered_inputs":
            return tuple(_tensors.lowered(x) for x in arguments)
        if self._autocast == "float32_result":
            is_narrow = _tensors.is_narrow(arguments[0])
            return self._with_dtype(arguments, torch.float32) if is_narrow else arguments
        has_wide = any(_tensors.autocasts(x) and not _tensors.is_narrow(x) for x in arguments)
        if self._autocast == "float32_inputs" or has_wide:
            return tuple(x.float() if _tensors.is_narrow(x) else x for x in arguments)
        return arguments

    def _take_over(self, arguments: Arguments, outs: Sequence[Any]) -> Sequence[Any]:
        if symbols := [x for x in arguments if isinstance(x, Symbol)]:
            if outs:
                raise native.Error(f"{self.name}: out= cannot be used inside fuse")
            shown = arguments[: len(arguments) - len(self.internal_slots)]
            return [symbols[0].trace.fusible(self.name, self.name)(*shown)]
        for kind, value, is_optional in zip(self._kinds, arguments, self._optional, strict=True):
            if kind == "Tensor" and not is_array(value) and not (value is None and is_optional):
                _foreign.refuse_unusable_torch(self.name, [value])
                raise native.Error(
                    f"{self.name}: an argument is a {type(value).__name__}, and must be a tensor"
                )
        return super()._take_over(arguments, outs)

    def dispatch(self, arguments: Arguments) -> Sequence[Any]:
        wanted = self.wanted
        if needs_gradient(arguments) and not self._is_backward:
            wanted = [True] * len(wanted)  # The backward pass may read the optional results.
        values = [
            self._for_dispatcher(kind, x) for kind, x in zip(self._kinds, arguments, strict=True)
        ]
        results: list[Any] = getattr(torch.ops.tiletune, self.name).default(*values, wanted)
        return results[: self.result_count]

    def _for_dispatcher(self, kind: str, value: Any) -> Any:
        if value is None:
            return [] if kind == "Dims" else None
        if kind in ("int[]", "Dims", "LastSizes"):
            return list(value) if isinstance(value, (list, tuple, range)) else [value]
        if kind == "DType":
            return _tensors.torch_dtype(value)
        return bool(value) if kind == "bool" else value


OPERATORS = {record.name: Operator(record) for record in native.records()}

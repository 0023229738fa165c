"""The kernels of a norm over channels together with the elementwise work that follows it.

Forward, one pass finds the statistics and one writes the results. Backward, one pass sums and one
writes the gradients. The normalised tensor and its gradient are computed where they are needed, and
never stored.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tiletune import _tensors
from tiletune._channel_norms import Norm
from tiletune._expression import Symbol, trace
from tiletune._operator import OPERATORS
from tiletune._program import AutocastProgram, Program
from tiletune._torch.gradients import sum_to_size
from tiletune._torch_private import is_in_forward_mode, is_transformed

# Every program here starts with the input, its centres and scales, the weight and the bias.
_OWN = 5


def _normed(x: Symbol, centre: Symbol, rstd: Symbol, weight: Symbol, bias: Symbol) -> Symbol:
    return x.trace.emit("cast_like", (x - centre) * (rstd * weight) + bias, x)


def _spread(x: Tensor, of_lines: Tensor | None, absent: float = 1) -> Any:
    """A tensor with an element for each channel or line, as one that broadcasts to `x`."""
    return absent if of_lines is None else of_lines[(..., *[None] * (x.ndim - 2))]


def _own(x: Tensor, centres: Tensor, rstds: Tensor, weight: Any, bias: Any) -> list[Any]:
    return [x, _spread(x, centres), _spread(x, rstds), _spread(x, weight), _spread(x, bias, -0.0)]


class FusedNorm:
    """`after` is a program of the normalised tensor and of others."""

    def __init__(self, norm: Norm, after: AutocastProgram) -> None:
        self.norm = norm
        self.after = after
        self.spans_batch = norm.name == "batch_norm"
        self._count = _OWN + len(after.parameters) - 1
        self._backward: dict[Any, tuple[Program, Program]] = {}

        def results(*inputs: Symbol) -> list[Symbol]:
            x, centre, rstd, weight, bias, *others = inputs
            if not norm.training:  # These are the running statistics.
                wide = x.trace.emit("widen", rstd)
                rstd = x.trace.emit("rsqrt", wide + norm.eps)
                centre = x.trace.emit("widen", centre)
            return after.expression.inline([_normed(x, centre, rstd, weight, bias), *others])

        self.forward = Program(trace(after.name, self._count, results))

    def suits(self, x: Any, parameters: Sequence[Any], others: Sequence[Any]) -> bool:
        """Any other call takes the norm's own route, which also names what is wrong with it."""
        given = [x, *(one for one in parameters if one is not None)]
        beside = [one for one in others if not isinstance(one, int | float)]
        if any(type(one) not in (Tensor, torch.nn.Parameter) for one in given + beside):
            return False
        if is_transformed() or is_in_forward_mode():
            return False
        if _tensors.autocasts(x) and (self.after.autocasts or self.norm.groups is not None):
            return False
        sizes = [
            (size, full)
            for one in beside
            for size, full in zip(one.shape[::-1], [*x.shape[::-1], *[0] * one.ndim], strict=False)
        ]
        return (
            x.ndim > 2 - self.spans_batch
            and x.numel() > 0
            and all(one.is_floating_point() for one in given)
            and all(one.shape == x.shape[1:2] for one in given[1:])
            and all(full > 0 and size in (1, full) for size, full in sizes)
            and not _tensors.needs_gradient(parameters[2:])
            and (self.norm.training or all(one is not None for one in parameters[2:]))
        )

    def __call__(self, x: Tensor, parameters: Sequence[Any], others: Sequence[Any]) -> Any:
        weight, bias, mean, variance = parameters
        if not self.norm.training:
            return self.forward(*_own(x, mean, variance, weight, bias), *others)
        _, groups, _, momentum, eps = self.norm
        with torch.no_grad():
            centres, rstds = OPERATORS["norm_statistics"](
                x, mean, variance, self.spans_batch, groups, momentum, eps
            )
        if not _tensors.needs_gradient([x, weight, bias, *others]):
            return self.forward(*_own(x, centres, rstds, weight, bias), *others)
        return TiletuneFusedNorm.apply(self, x, centres, rstds, weight, bias, *others)  # type: ignore[no-untyped-call]

    def backward(
        self, wanted: tuple[int, ...], given: tuple[int, ...], is_wide: bool, row_dims: int
    ) -> tuple[Program, Program]:
        """The programs of the two passes. `wanted` counts among the inputs of `after`. After the
        forward program's inputs, both take the `given` results' gradients, and the second then
        takes each line's slope and shift."""
        key = wanted, given, is_wide, row_dims
        if key in self._backward:
            return self._backward[key]
        name = f"{self.after.name}_backward"

        def pulled(inputs: Sequence[Symbol]) -> list[Symbol]:
            of_after = [_normed(*inputs[:_OWN]), *inputs[_OWN : self._count]]
            gradients = dict(zip(given, inputs[self._count :], strict=True))
            return self.after.pulled_back(of_after, gradients, [0, *wanted], is_wide)

        def sums(*inputs: Symbol) -> list[Symbol]:
            x, centre, rstd = inputs[:3]
            grad = x.trace.emit("cast_like", pulled(inputs)[0], rstd)
            totals = [
                x.trace.emit("sum", terms, value=row_dims)
                for terms in (grad * ((x - centre) * rstd), grad)
            ]
            return [x.trace.emit("drop_dims", total, value=row_dims) for total in totals]

        def gradients(*inputs: Symbol) -> list[Symbol]:
            x, centre, rstd, weight = inputs[:4]
            slope, shift = inputs[-2:]
            grad, *others = pulled(inputs[:-2])
            return [
                x.trace.emit("cast_like", grad * (rstd * weight) + (x - centre) * slope + shift, x),
                *others,
            ]

        count = self._count + len(given)
        self._backward[key] = (
            Program(trace(name, count, sums)),
            Program(trace(name, count + 2, gradients)),
        )
        return self._backward[key]


class TiletuneFusedNorm(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, fused: FusedNorm, *values: Any) -> Any:
        context.fused = fused
        context.numbers = [None if isinstance(x, Tensor) else x for x in values]
        context.save_for_backward(*(x if isinstance(x, Tensor) else None for x in values))
        context.set_materialize_grads(False)
        return fused.forward(*_own(*values[:_OWN]), *values[_OWN:])

    @staticmethod
    def backward(context: Any, *incoming: Any) -> Any:
        values = [
            number if x is None else x
            for x, number in zip(context.saved_tensors, context.numbers, strict=True)
        ]
        given = {i: grad for i, grad in enumerate(incoming) if grad is not None}
        differentiate = _in_steps if torch.is_grad_enabled() else _in_two_passes
        needs = context.needs_input_grad[1:]
        found = differentiate(context.fused, values, needs, given) if given else {}
        return None, *(
            found.get(slot) if is_needed else None for slot, is_needed in enumerate(needs)
        )


def _in_two_passes(
    fused: FusedNorm, values: list[Any], needs: Sequence[bool], given: dict[int, Tensor]
) -> dict[int, Tensor]:
    x, centres, rstds, weight = values[:4]
    wanted = [slot for slot in range(_OWN, len(values)) if needs[slot]]
    is_wide = any(isinstance(one, Tensor) and one.dtype == torch.float64 for one in values)
    sums, gradients = fused.backward(
        tuple(slot - _OWN + 1 for slot in wanted), tuple(given), is_wide, x.ndim - centres.ndim
    )
    operands = [*_own(*values[:_OWN]), *values[_OWN:], *given.values()]

    def with_lines_last(one: Any) -> Any:
        if not (fused.spans_batch and isinstance(one, Tensor) and one.ndim):
            return one
        return one[(None,) * (x.ndim - one.ndim)].transpose(0, 1)

    stretches, drifts = sums(*map(with_lines_last, operands))
    found = {3: sum_to_size(stretches, x.shape[1:2]), 4: sum_to_size(drifts, x.shape[1:2])}
    if needs[0] or wanted:
        length = x.numel() // centres.numel()
        lines = OPERATORS["norm_slopes"](
            rstds, stretches, drifts, weight, fused.norm.groups, length
        )
        found[0], *others = gradients.results_of((*operands, *(_spread(x, one) for one in lines)))
        found |= {
            slot: sum_to_size(grad, values[slot].shape)
            for slot, grad in zip(wanted, others, strict=True)
        }
    return found


def _in_steps(
    fused: FusedNorm, values: list[Any], needs: Sequence[bool], given: dict[int, Tensor]
) -> dict[int, Tensor]:
    """For a higher derivative. The views keep apart the parts of a tensor that is passed twice."""
    values = [
        one.view_as(one) if is_needed else one for one, is_needed in zip(values, needs, strict=True)
    ]
    x, _, _, weight, bias, *others = values
    results = fused.after.results_of((fused.norm(x, weight, bias), *others))
    slots = [slot for slot, is_needed in enumerate(needs) if is_needed]
    pairs = [(results[i], grad) for i, grad in given.items() if results[i].requires_grad]
    found = torch.autograd.grad(
        [y for y, _ in pairs],
        [values[slot] for slot in slots],
        [grad for _, grad in pairs],
        create_graph=True,
        allow_unused=True,
    )
    return dict(zip(slots, found, strict=True))

"""A norm along rows with its neighbours, as one kernel forward and one backward.

The region first adds up its terms, each of which may pass through dropout, and then applies its
body to the total. The backward pass reads that total and not the terms, so a residual stream is
kept once.
"""

import json
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tiletune._backend.rewriter import region_function
from tiletune._dropout import draw_seed
from tiletune._expression import Expression, Symbol, trace
from tiletune._program import Program


class Term(NamedTuple):
    dtype: str
    chance: float
    """Of dropout, or 0."""


class Recipe(NamedTuple):
    body: str
    """The text of an expression of the total and of the other tensors."""
    terms: Sequence[Term]
    total_type: str
    results: Sequence[int]
    """For each of the region's results, which of the body's it is. The total counts as the last.
    Products that read the same one each get their own, so that their gradients come apart, and
    are added inside our kernel."""
    constants: Sequence[int]
    """The results that need no gradient."""

    def text(self) -> str:
        return json.dumps(self)


class _RowNorm:
    """Its programs take their own tensors, then the body's other ones, and then any seed."""

    def __init__(self, text: str) -> None:
        body, terms, self._total_type, self.results, self.constants = json.loads(text)
        self.body = Program(Expression.parse(body))
        self.terms = [Term(*term) for term in terms]
        self.draws = any(term.chance for term in self.terms)
        self.computes_total = self.draws or len(self.terms) > 1
        self._other_count = self.body.expression.input_count - 1
        self._backward: dict[Any, tuple[Program, list[int]]] = {}
        count = len(self.terms) + self._other_count + self.draws
        self.forward = Program(trace(self.body.name, count, self._forward))

    def _dropped(self, number: int, x: Symbol, seed: Symbol) -> Symbol:
        chance = self.terms[number].chance
        return x.trace.emit("dropout", x, chance, seed, number) if chance else x

    def _forward(self, *inputs: Symbol) -> list[Symbol]:
        emit, count = inputs[0].trace.emit, len(self.terms)
        total, others = inputs[0], inputs[count : count + self._other_count]
        if not self.computes_total:
            return self.body.expression.inline([total, *others])
        first, *rest = (
            self._dropped(n, emit("widen", inputs[n]), inputs[-1]) for n in range(count)
        )
        total = emit("cast", sum(rest, first), value=self._total_type)
        return [*self.body.expression.inline([total, *others]), total]

    def backward(
        self, given: tuple[int, ...], wanted: tuple[int, ...], is_wide: bool
    ) -> tuple[Program, list[int]]:
        """Its own tensors are the gradients of the `given` results, and the total. Also returns
        which of its outputs is the gradient of each `wanted` term or other tensor."""
        if (key := (given, wanted, is_wide)) in self._backward:
            return self._backward[key]
        places: list[int] = []

        def gradients(*inputs: Symbol) -> list[Symbol]:
            emit, count = inputs[0].trace.emit, len(self.terms)
            total, *others = inputs[len(given) : len(given) + 1 + self._other_count]
            sums: dict[int, Symbol] = {}
            for result, grad in zip(given, inputs, strict=False):
                wide, number = emit("widen", grad), self.results[result]
                sums[number] = sums[number] + wide if number in sums else wide
            passed_on = [sums.pop(own)] if (own := self.body.result_count) in sums else []

            def keep_wide(op: str, operands: list[Symbol], _: Any) -> Symbol | None:
                return operands[0] if op == "gradient_for" and operands[1] is total else None

            of_body = [0, *(slot - count + 1 for slot in wanted if slot >= count)]
            inner = [total, *others], sums, of_body, is_wide, keep_wide
            grad, *of_others = self.body.pulled_back(*inner) if sums else passed_on
            grad = sum(passed_on, grad) if sums else grad
            found = [
                emit("cast", self._dropped(slot, grad, inputs[-1]), value=self.terms[slot].dtype)
                for slot in wanted
                if slot < count
            ]
            # The terms of a plain sum have one gradient, which is written once.
            distinct = {one.index: one for one in found + of_others}
            places.extend([*distinct].index(one.index) for one in found + of_others)
            return [*distinct.values()]

        count = len(given) + 1 + self._other_count + self.draws
        self._backward[key] = Program(trace(f"{self.body.name}_backward", count, gradients)), places
        return self._backward[key]


_row_norm = cache(_RowNorm)


def _in_shape(gradient: Tensor, shape: torch.Size) -> Tensor:
    """One that is zero may have only an element for each row."""
    return gradient.expand(torch.broadcast_shapes(gradient.shape, shape)).sum_to_size(shape)


class _Function(torch.autograd.Function):
    """The clones let the program change tensors that we keep. Inductor removes them."""

    @staticmethod
    def forward(context: Any, norm: _RowNorm, *tensors: Tensor) -> Any:
        outputs = norm.forward.results_of(tensors)
        total = outputs[-1] if norm.computes_total else tensors[0]
        context.save_for_backward(*(x.clone() for x in (total, *tensors[len(norm.terms) :])))
        context.norm, context.shapes = norm, [x.shape for x in tensors]
        context.set_materialize_grads(False)
        results = tuple(outputs[number].clone() for number in norm.results)
        context.mark_non_differentiable(*(results[number] for number in norm.constants))
        return results

    @staticmethod
    def backward(context: Any, *incoming: Tensor | None) -> Any:
        norm, kept, needs = context.norm, context.saved_tensors, context.needs_input_grad[1:]
        given = {number: grad for number, grad in enumerate(incoming) if grad is not None}
        # If only the total has a gradient, the body's other tensors get none.
        reaches_body = any(norm.results[number] < norm.body.result_count for number in given)
        reached = len(needs) if reaches_body else len(norm.terms) if given else 0
        wanted = tuple(slot for slot in range(reached) if needs[slot])
        if not wanted:
            return (None,) * (1 + len(needs))
        is_wide = any(x.dtype == torch.float64 for x in kept)
        program, places = norm.backward(tuple(given), wanted, is_wide)
        outputs = program.results_of((*given.values(), *kept))
        found = {
            slot: _in_shape(outputs[place], context.shapes[slot])
            for slot, place in zip(wanted, places, strict=True)
        }
        return None, *map(found.get, range(len(needs)))


@region_function
def row_norm(recipe: str, *tensors: Tensor) -> Any:
    """`tensors` are the terms, and then the body's others."""
    norm = _row_norm(recipe)
    seeds = [draw_seed("dropout", tensors)] if norm.draws else []
    return _Function.apply(norm, *tensors, *seeds)  # type: ignore[no-untyped-call]

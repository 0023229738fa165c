"""A fused function that holds a batch, instance or group norm, with elementwise work around it."""

from collections.abc import Sequence
from typing import Any, NoReturn

from tiletune._channel_norms import Norm
from tiletune._expression import (
    ALONG_ROWS,
    CHANNEL_NORM,
    DRAWING,
    PRODUCTS,
    Expression,
    Symbol,
    Trace,
)
from tiletune._load import HAS_TORCH, is_compiling, native
from tiletune._operation import Arguments
from tiletune._program import AutocastProgram

if HAS_TORCH:
    from tiletune._torch.fused_norm import FusedNorm


class _Stage:
    """A program of some of a trace's inputs."""

    def __init__(
        self, tracing: Trace, outputs: Sequence[Symbol], first: Sequence[int] = ()
    ) -> None:
        needed = tracing.needed_by([y.index for y in outputs]) - {*first}
        self.slots = sorted(i for i in needed if i < len(tracing.inputs))
        self.program = AutocastProgram(tracing.finish(outputs, [*first, *self.slots]))

    def pick(self, arguments: Arguments) -> list[Any]:
        return [arguments[slot] for slot in self.slots]


class NormedProgram:
    """What comes before the norm is a kernel of its own. What follows runs in the norm's."""

    draws = False

    def __init__(self, expression: Expression) -> None:
        self.name, count, nodes, _ = self.expression = expression
        self.text = expression.text()
        self.parameters = [""] * count
        (node, *more) = [node for node in nodes if node.op == CHANNEL_NORM]
        options, places = node.value
        self._norm = Norm(*options)
        tracing = Trace(self.name, count + 1)
        for other in more or [
            node for node in nodes if node.op in {*ALONG_ROWS, *DRAWING, *PRODUCTS}
        ]:
            shown = "a second norm" if more else other.op
            tracing.refuse(
                f"{self._norm.name} cannot be fused with {shown}, but only with elementwise work"
            )

        *inputs, normed = tracing.inputs
        operands: list[Symbol] = []

        def cut(op: str, given: list[Symbol], _: Any) -> Symbol | None:
            if op != CHANNEL_NORM:
                return None
            operands.extend(given)
            return normed

        self._after = _Stage(tracing, expression.inline(inputs, cut), [normed.index])
        x, *parameters = (operand.index for operand in operands)
        self._input = x
        self._before = None if x < count else _Stage(tracing, operands[:1])
        self._slots = [*map(dict(zip(places, parameters, strict=True)).get, range(4))]
        if any(slot >= count for slot in parameters):
            tracing.refuse(
                f"the weight, bias and statistics of {self._norm.name} must be plain arguments"
            )
        if self._norm.training and {*self._slots[2:]} & {*self._after.slots}:
            tracing.refuse(
                f"{self._norm.name} changes its running statistics, so nothing else may use them"
            )
        self._fused = FusedNorm(self._norm, self._after.program) if HAS_TORCH else None

    def __call__(self, *arguments: Any) -> Any:
        if any(isinstance(argument, Symbol) for argument in arguments):
            results = self.expression.inline(arguments)
            return results[0] if len(results) == 1 else tuple(results)
        x = (
            arguments[self._input]
            if self._before is None
            else self._before.program(*self._before.pick(arguments))
        )
        parameters = [None if slot is None else arguments[slot] for slot in self._slots]
        others = self._after.pick(arguments)
        if self._fused and not is_compiling() and self._fused.suits(x, parameters, others):
            return self._fused(x, parameters, others)
        return self._after.program(self._norm(x, *parameters), *others)

    @property
    def compiled(self) -> NoReturn:
        raise native.Error(
            f"{self.name}: with {self._norm.name} it runs as several kernels, and has no one source"
        )


def program_for(expression: Expression) -> AutocastProgram | NormedProgram:
    has_norm = any(node.op == CHANNEL_NORM for node in expression.nodes)
    return NormedProgram(expression) if has_norm else AutocastProgram(expression)

"""Expressions that are ready to run: the elementwise operators, and what `fuse` makes."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from tiletune._batching import AlongRows, Broadcast, Structure
from tiletune._expression import (
    ALONG_ROWS,
    DRAWING,
    PRODUCTS,
    Expression,
    Node,
    Symbol,
    Trace,
    trace,
)
from tiletune._load import HAS_TORCH, native
from tiletune._operation import Arguments, Operation, is_torch, needs_gradient
from tiletune._operator import OPERATORS
from tiletune._values import Tensor

if HAS_TORCH:
    import torch

    from tiletune import _tensors
    from tiletune._torch_private import has_autocast_rule

_AUTOCAST_TO_FLOAT32 = {record.name for record in native.elementwise_records() if record.autocasts}
_AUTOCAST_TO_FLOAT32 |= {"sum", "softmax", "log_softmax", "layer_norm"}
if HAS_TORCH and has_autocast_rule("rms_norm"):
    _AUTOCAST_TO_FLOAT32.add("rms_norm")


class Program(Operation):
    converts_to_out = True

    def __init__(self, expression: Expression, parameters: Sequence[str] = ()) -> None:
        name, input_count, nodes, outputs = self.expression = expression
        products = [node for node in nodes if node.op in PRODUCTS]
        if len(products) > 1:
            raise native.Error(f"{name}: an expression can hold only one matmul")
        self.factors = products[0].operands if products else ()
        self.text = expression.text()
        self.compiled = native.Program(self.text, name, input_count, nodes, outputs)
        used = {node.op for node in nodes}
        self.draws = bool(used & DRAWING)
        self.changes_ranks = bool(used & {"drop_dims", "add_dims"})
        structure: Structure = Broadcast(self.factors)
        # A batch would change the positions that dropout counts, and the rows that are summed.
        if self.draws or self.changes_ranks or "gradient_for" in used:
            structure = Structure()
        elif used & ALONG_ROWS:
            structure = AlongRows(next(node.value for node in nodes if node.op in ALONG_ROWS))
        super().__init__(name, self.compiled, parameters or [""] * input_count, structure)
        self.result_count = len(outputs)
        if products:
            self._precision = PRODUCTS[products[0].op]
            self._epilogue, self._others = _epilogue_of(expression)

    def _take_over(self, arguments: Arguments, outs: Sequence[Any]) -> Sequence[Any]:
        if any(isinstance(argument, Symbol) for argument in arguments):
            if outs:
                raise native.Error(f"{self.name}: out= cannot be used inside fuse")
            return self.expression.inline(arguments)
        if self.factors and not outs and needs_gradient(arguments):
            return [self.in_two_steps(arguments)]
        return super()._take_over(arguments, outs)

    def in_two_steps(self, arguments: Arguments) -> Tensor:
        """A backward pass needs the product itself, so then the epilogue is a second kernel."""
        left, right = self.factors
        product = OPERATORS["matmul"].call((arguments[left], arguments[right], self._precision))
        if self._epilogue is None:
            return product
        result = self._epilogue.call((product, *[arguments[i] for i in self._others]))
        if result.shape != product.shape:
            raise native.Error(
                f"{self.name}: the other inputs do not broadcast to the product's sizes, "
                f"{list(product.shape)}"
            )
        return result

    def pulled_back(
        self,
        inputs: Sequence[Symbol],
        gradients: Mapping[int, Symbol],
        wanted: Sequence[int],
        is_wide: bool,
        rewrite: Callable[..., Symbol | None] | None = None,
    ) -> list[Symbol]:
        """Adds the backward pass to the trace of `inputs`, given the `gradients` of some results.
        Returns those of the `wanted` inputs. `rewrite` is as for `Expression.inline`."""
        read, _, nodes, results, places = self.compiled.backward(
            [*wanted], [*gradients], is_wide, False
        )
        values = [*gradients.values(), *(inputs[slot] for slot in read)]
        steps = [Node(op, tuple(operands), value) for op, operands, value in nodes]
        values += Expression(self.name, len(values), steps, results).inline(values, rewrite)
        return [values[place] for place in places]

    def dispatch(self, arguments: Arguments) -> Sequence[Any]:
        kinds, tensors, _, numbers = _tensors.pack(self.name, arguments)
        program = torch.ops.tiletune.program
        overload = program.with_floats if "f" in kinds else program.default
        results: list[Any] = overload(self.text, kinds, tensors, numbers)
        return results


def _epilogue_of(expression: Expression) -> tuple[Program | None, list[int]]:
    """What follows the product, if anything; and which of the inputs it takes after the product."""
    tracing = Trace(expression.name, expression.input_count + 1)
    *inputs, product = tracing.inputs
    (output,) = expression.inline(inputs, lambda op, *_: product if op in PRODUCTS else None)
    others = sorted(i for i in tracing.needed_by([output.index]) if i < product.index)
    if output is product:
        return None, others
    return Program(tracing.finish([output], [product.index, *others])), others


class AutocastProgram(Program):
    """A program as users call it, which follows torch.autocast."""

    def __init__(self, expression: Expression, parameters: Sequence[str] = ()) -> None:
        super().__init__(expression, parameters)
        widens = any(node.op in _AUTOCAST_TO_FLOAT32 for node in expression.nodes)
        self._widened = Program(_with_widened_operands(expression)) if widens else self
        self.autocasts = widens or bool(self.factors)

    def __call__(self, *arguments: Any, out: Any = None) -> Any:
        if not (self.autocasts and out is None and is_torch(arguments)):
            return self.call(arguments, out)
        if not any(_tensors.autocasts(argument) for argument in arguments):
            return self.call(arguments)
        return self._widened.call(
            tuple(_tensors.lowered(x) if i in self.factors else x for i, x in enumerate(arguments))
        )


def _with_widened_operands(expression: Expression) -> Expression:
    def widen(op: str, operands: Sequence[Symbol], value: Any) -> Symbol | None:
        if op not in _AUTOCAST_TO_FLOAT32:
            return None
        tracing = operands[0].trace
        return tracing.emit(
            op, *[tracing.emit("widen", operand) for operand in operands], value=value
        )

    return trace(expression.name, expression.input_count, lambda *x: expression.inline(x, widen))


@cache
def program_of(text: str) -> Program:
    return Program(Expression.parse(text))


def _elementwise(record: native.ElementwiseRecord) -> Program:
    names = [p.partition("=")[0] for p in record.parameters if p not in ("out", "inplace")]
    return AutocastProgram(Expression.single(record.name, len(names)), names)


ELEMENTWISE = {record.name: _elementwise(record) for record in native.elementwise_records()}


def activate(program: Program, inplace: bool, input: Tensor, *others: Any) -> Tensor:
    """For an operator that takes `inplace`, as PyTorch's activations do."""
    if inplace and isinstance(input, Symbol):
        input.trace.refuse(f"{program.name} cannot work in place inside fuse")
    if inplace and is_torch([input]) and input.requires_grad:
        return input.copy_(program(input.clone(), *others))
    return program(input, *others, out=input if inplace else None)

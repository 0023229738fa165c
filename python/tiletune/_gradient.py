"""An expression's backward pass, derived symbolically as another expression."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

from tiletune._program import MAX_NODES, Program, Symbol, Trace, parse

Derivative = Callable[..., Sequence[Any]]
"""From a result's gradient, the result and the operands, each operand's gradient or None."""

DERIVATIVES: dict[str, Derivative] = {"widen": lambda g, y, x: (g,)}
"""An operator that is not here has a gradient of zero."""


class Backward(NamedTuple):
    """Its values are numbered: the results' gradients, the saved inputs, the program's outputs."""

    saved: list[int]
    """Which of the forward inputs it reads."""
    program: Program | None
    """Takes the results' gradients and the saved inputs."""
    gradients: dict[int, int]
    """For each input that wants a gradient, the value that it is."""


@cache
def backward_of(text: str, wanted: tuple[int, ...], seeded: tuple[int, ...], wide: str) -> Backward:
    """For the gradients of the inputs `wanted`, given those of the outputs `seeded`.

    A gradient that passes back through a cast takes the type `wide`, which every input fits.
    """
    forward = parse(text)
    tracing = Trace(f"{forward.name}_backward", len(seeded) + forward.input_count, MAX_NODES)
    seeds = tracing.inputs[: len(seeded)]
    values = forward.values(tracing.inputs[len(seeded) :])
    totals: dict[int, Symbol] = {}

    def add(value: int, gradient: Symbol) -> None:
        totals[value] = totals[value] + gradient if value in totals else gradient

    for output, seed in zip(seeded, seeds, strict=True):
        add(forward.outputs[output], seed)
    for index, node in reversed(list(enumerate(forward.nodes, forward.input_count))):
        if index in totals and node.op == "cast" and "float" in node.value:
            add(node.operands[0], totals[index].to(wide))
        if index not in totals or node.op not in DERIVATIVES:
            continue
        operands = [values[operand] for operand in node.operands]
        parts = DERIVATIVES[node.op](totals[index], values[index], *operands)
        for operand, part in zip(node.operands, parts, strict=True):
            if part is not None:
                add(operand, part)

    zero = tracing.symbol(0.0).to("float32")
    results = {index: totals.get(index, zero) for index in wanted}
    # A gradient that is just a seed, as add's is, needs no kernel.
    computed = {result.index: result for result in results.values() if result.index >= len(seeded)}
    needed = tracing.needed_by(list(computed))
    saved = [index for index in range(forward.input_count) if index + len(seeded) in needed]
    inputs = [*range(len(seeded)), *(index + len(seeded) for index in saved)]
    numbers = {old: new for new, old in enumerate(computed, len(inputs))}
    return Backward(
        saved,
        tracing.finish(list(computed.values()), inputs) if computed else None,
        {index: numbers.get(result.index, result.index) for index, result in results.items()},
    )

"""What a call keeps for its backward pass, and the steps of that pass, as plain data.

A plan is made once for each kind of call, and python/native/backward_plan.cpp runs it. The pass
works on a list of values: the results' gradients, what was kept, and the results of each step.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from tiletune._expression import Expression, Node
from tiletune._load import native
from tiletune._operator import OPERATORS, Operator
from tiletune._program import Program
from tiletune._torch import layer_gradients, vision_gradients  # noqa: F401 (they add to IN_STEPS)
from tiletune._torch.gradients import IN_STEPS, VIEWS, Formula, sum_to_size

Source = tuple[int, str]
"""A slot, which numbers the arguments and then the results; and which part of it is meant: "whole",
"gradient", "shape", "strides" or "dtype"; or "spare", for all of one that may have changed."""


class Situation(NamedTuple):
    """What a backward pass finds when it starts."""

    given: list[int]
    """The results that have a gradient."""
    has_spares: bool
    is_recorded: bool
    """Whether autograd follows the pass, for a higher derivative."""


class Pass:
    """Collects the steps of one backward pass."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self.steps: list[tuple[Callable[..., Any], list[int]]] = []
        self._sources = sources
        self._count = len(sources)

    def value_of(self, source: Source) -> int:
        return self._sources.index(source)

    def add(self, function: Callable[..., Any], values: Sequence[int], count: int = 1) -> range:
        """Returns the values that are the step's `count` results."""
        self.steps.append((function, list(values)))
        self._count += count
        return range(self._count - count, self._count)


class Planner(ABC):
    """`kinds` has a letter for each slot. An argument is a tensor that needs a gradient (g),
    another tensor (t), a float64 one (G or T), None (-) or anything else (n). A result is float (f)
    or not (i).
    """

    def __init__(self, kinds: str) -> None:
        self.kinds = kinds
        self.first_result = len(kinds.rstrip("fi"))
        self.differentiated = [slot for slot, kind in enumerate(kinds) if kind in "gG"]
        self.needs: list[Source] = []

    def is_tensor(self, slot: int) -> bool:
        return self.kinds[slot] not in "n-"

    @abstractmethod
    def plan(self, situation: Situation, steps: Pass) -> dict[int, int]:
        """Adds the steps, and returns the value that is each argument's gradient."""


class _Statement(NamedTuple):
    """A function that gives the gradients of some arguments."""

    function: Callable[..., Any]
    sources: list[Source]
    gives: list[int]


class OperatorPlanner(Planner):
    def __init__(self, operator: Operator, kinds: str) -> None:
        super().__init__(kinds)
        self._record = record = operator.record
        # Each pair is for a pass that autograd does not follow, and for one that it does.
        self._statements = [self._from_record(name) for name in record.backward]
        for slot, name in enumerate(operator.parameters):
            if (formula := VIEWS.get((operator.name, name))) is not None:
                self._statements.append((self._from_formula(formula, [slot]),) * 2)
        self._statements = [
            pair
            for pair in self._statements
            if any(s in self.differentiated for s in pair[0].gives)
        ]

        covered = {slot for plain, _ in self._statements for slot in plain.gives}
        for slot in self.differentiated:
            if slot not in covered and operator.parameters[slot] not in record.constants:
                raise native.Error(
                    f"{operator.name}: it has no backward pass for {operator.parameters[slot]}, "
                    "which needs a gradient"
                )
        self.needs = [s for pair in self._statements for one in pair for s in one.sources]

    def _from_formula(self, formula: Formula, gives: list[int]) -> _Statement:
        return _Statement(formula.function, [*map(self._record.resolve, formula.parameters)], gives)

    def _from_record(self, name: str) -> tuple[_Statement, _Statement]:
        record = OPERATORS[name].record
        is_optional = {self._record.resolve(grad)[0]: flag for grad, flag in record.results.items()}
        wanted = [slot in self.differentiated or not flag for slot, flag in is_optional.items()]
        backward = Operator(record, wanted)
        gives = [slot for slot, is_wanted in zip(is_optional, wanted, strict=True) if is_wanted]
        plain = self._from_formula(Formula(backward.as_step(), list(backward.parameters)), gives)
        return plain, self._from_formula(
            IN_STEPS[name], [*is_optional]
        ) if name in IN_STEPS else plain

    def plan(self, situation: Situation, steps: Pass) -> dict[int, int]:
        gradients: dict[int, int] = {}
        for pair in self._statements:
            function, sources, gives = pair[situation.is_recorded]
            read = [slot - self.first_result for slot, part in sources if part == "gradient"]
            if any(result in situation.given for result in read):
                values = steps.add(function, [*map(steps.value_of, sources)], len(gives))
                gradients.update(zip(gives, values, strict=True))
        return gradients


class _Derived(NamedTuple):
    """The fields of `BackwardPass` in ops/elementwise/backward.h."""

    inputs: list[int]
    outputs: list[int]
    nodes: list[tuple[str, list[int], Any]]
    results: list[int]
    gradients: list[int]


class ProgramPlanner(Planner):
    """PyTorch's `relu` and its kin keep only their result, so a program may go on with
    `h += relu(h)`. tiletune also allows `y = relu(x); y += 1`. It cannot know which will happen, so
    where the results alone would do, it keeps the inputs too, as spares, and uses the side that has
    not changed."""

    def __init__(self, program: Program, kinds: str, broadcasts: bool, keeps_spares: bool) -> None:
        super().__init__(kinds)
        self._program = program
        floats = [i for i, kind in enumerate(kinds[self.first_result :]) if kind == "f"]
        by_inputs, by_outputs = self._derive(floats, False), self._derive(floats, True)
        tensors = [slot for slot in by_inputs.inputs if self.is_tensor(slot)]
        self._has_outputs = bool(tensors) and not any(map(self.is_tensor, by_outputs.inputs))
        self._is_broadcast = broadcasts

        self._inputs: dict[int, Source] = {
            slot: (slot, "spare" if self._has_outputs and slot in tensors else "whole")
            for slot in by_inputs.inputs
            if keeps_spares or not self._has_outputs or slot not in tensors
        }
        self.needs = list(self._inputs.values())
        if self._has_outputs:
            self.needs += [(self.first_result + i, "whole") for i in by_outputs.outputs]
        if self._is_broadcast:
            self.needs += [(slot, "shape") for slot in self.differentiated]

    def _derive(self, given: list[int], reads_outputs: bool) -> _Derived:
        is_wide = "G" in self.kinds or "T" in self.kinds
        return _Derived(
            *self._program.compiled.backward(self.differentiated, given, is_wide, reads_outputs)
        )

    def plan(self, situation: Situation, steps: Pass) -> dict[int, int]:
        # The spares have no history, which a higher derivative needs.
        reads_outputs = self._has_outputs and (situation.is_recorded or not situation.has_spares)
        derived = self._derive(situation.given, reads_outputs)
        outputs = [steps.value_of((self.first_result + i, "whole")) for i in derived.outputs]
        if outputs and situation.has_spares:
            inputs = [*map(steps.value_of, self._inputs.values())]
            outputs = [*steps.add(self._restoring(derived.outputs), outputs + inputs, len(outputs))]

        values = [
            *situation.given,
            *(steps.value_of(self._inputs[i]) for i in derived.inputs),
            *outputs,
        ]
        if derived.results:
            nodes = [Node(op, tuple(operands), value) for op, operands, value in derived.nodes]
            name = f"{self._program.name}_backward"
            backward = Program(Expression(name, len(values), nodes, derived.results))
            values += steps.add(backward.as_step(), values, len(derived.results))

        gradients = dict(
            zip(self.differentiated, (values[i] for i in derived.gradients), strict=True)
        )
        for slot in self.differentiated if self._is_broadcast else ():
            (gradients[slot],) = steps.add(
                sum_to_size, [gradients[slot], steps.value_of((slot, "shape"))]
            )
        return gradients

    def _restoring(self, outputs: list[int]) -> Callable[..., Any]:
        """A step that gives outputs, which may have changed, the values that they first had."""
        part = Program(self._program.expression.part(list(self._inputs), outputs))

        def restore(*values: torch.Tensor) -> tuple[torch.Tensor, ...]:
            changed, inputs = values[: len(outputs)], values[len(outputs) :]
            for output, value in zip(changed, part.results_of(inputs), strict=True):
                output.data = value.expand_as(output)
            return changed

        return restore

"""Elementwise expressions as data, and the tracing that turns a Python function into one."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, NoReturn

from tiletune._load import native
from tiletune._values import as_number, is_array

PRODUCTS = {"matmul": "full", "matmul_tf32": "tf32"}
"""The operators that are matrix products, each with its precision."""
ALONG_ROWS = {
    *("sum", "amax", "amin", "mean", "var", "softmax", "log_softmax", "layer_norm", "rms_norm"),
    *("row_length", "sum_like", "spread_like", "drop_dims", "add_dims", "gradient_for"),
}
"""The operators whose `value` is the number of dimensions in a row: see ops/rows/expansion.h."""
CHANNEL_NORM = "channel_norm"
"""Native code never sees this operator: _normed_program.py cuts the expression there. Its
`value` is a `Norm`, and which of that one's parameters follow the input as operands."""
DRAWING = {"dropout", "alpha_dropout"}
MAX_NODES = 2048

FUSIBLE: dict[str, Callable[..., Any]] = {}
"""By name, what a function or a method of PyTorch's does to a Symbol. _fusible.py fills it in."""


class Node(NamedTuple):
    op: str
    operands: tuple[int, ...]
    """The inputs are numbered first, and then the nodes."""
    value: Any = 0
    """A constant's number, the name of the type of a cast, or the dimensions in a row."""


class Expression(NamedTuple):
    name: str
    input_count: int
    nodes: Sequence[Node]
    outputs: Sequence[int]

    @staticmethod
    def single(op: str, input_count: int, value: Any = 0) -> "Expression":
        return Expression(
            op, input_count, [Node(op, tuple(range(input_count)), value)], [input_count]
        )

    @staticmethod
    def parse(text: str) -> "Expression":
        name, input_count, nodes, outputs = json.loads(text)
        nodes = [Node(op, tuple(operands), value) for op, operands, value in nodes]
        return Expression(name, input_count, nodes, outputs)

    def text(self) -> str:
        """What stands for it in a pickle and in PyTorch's graphs, which outlive the process."""
        return json.dumps(self)

    def inline(
        self, inputs: Sequence[Any], rewrite: Callable[..., "Symbol | None"] | None = None
    ) -> list[Any]:
        """Adds the nodes to the trace of `inputs`, and returns the outputs. `rewrite` takes a
        node's operator, operands and value, and may give a symbol to stand in its place."""
        values = list(inputs)
        tracing = next(value.trace for value in inputs if isinstance(value, Symbol))
        for op, references, value in self.nodes:
            operands = [values[reference] for reference in references]
            symbol = None if rewrite is None else rewrite(op, operands, value)
            values.append(tracing.emit(op, *operands, value=value) if symbol is None else symbol)
        return [values[output] for output in self.outputs]

    def part(self, inputs: Sequence[int], outputs: Sequence[int]) -> "Expression":
        """The expression for some of the outputs, from inputs that are enough for them."""
        tracing = Trace(self.name, self.input_count)
        results = self.inline(tracing.inputs)
        return tracing.finish([results[output] for output in outputs], inputs)


class Trace:
    def __init__(self, name: str, input_count: int, limit: int = MAX_NODES) -> None:
        self.name = name
        self.is_grad_enabled: Callable[[], bool] = lambda: True
        self.inputs = [Symbol(self, index) for index in range(input_count)]
        self.nodes: list[Node] = []
        self._limit = limit
        self._known: dict[str, Symbol] = {}
        self._draws = 0

    def draw(self, op: str, input: object, p: object) -> "Symbol":
        """Dropout with a mask of its own. The trace's last input is the seed."""
        self._draws += 1
        return self.emit(op, input, p, self.inputs[-1], self._draws - 1)

    def refuse(self, text: str) -> NoReturn:
        raise native.Error(f"{self.name}: {text}")

    def fusible(self, name: str, shown: str) -> Callable[..., Any]:
        if name not in FUSIBLE:
            self.refuse(
                f"{shown} cannot be fused; compute it outside, and pass the result as an argument"
            )
        return FUSIBLE[name]

    def emit(self, op: str, *operands: object, value: Any = 0) -> "Symbol":
        """The node for this operation. A common subexpression gets the node that it already has."""
        node = Node(op, tuple(self.symbol(operand).index for operand in operands), value)
        key = repr(node)  # Tells 1 from 1.0 and 0.0 from -0.0.
        if key not in self._known:
            if len(self.nodes) == self._limit:
                raise native.Error(
                    f"{self.name}: an expression has at most {self._limit} operations"
                )
            self._known[key] = Symbol(self, len(self.inputs) + len(self.nodes))
            self.nodes.append(node)
        symbol = self._known[key]
        return symbol if self.is_grad_enabled() else Symbol(self, symbol.index, is_detached=True)

    def symbol(self, value: object) -> "Symbol":
        if isinstance(value, Symbol) and value.trace is self:
            if value.is_detached and self.is_grad_enabled():
                return self.emit("detach", Symbol(self, value.index))
            return value
        if isinstance(number := as_number(value), int | float):
            return self.emit("constant", value=number)
        raise native.Error(
            f"{self.name}: the expression uses a {type(value).__name__} that is not one of its "
            "arguments; it can use only those and numbers"
        )

    def finish(self, results: Sequence[object], inputs: Sequence[int]) -> Expression:
        """The expression of those inputs, with only the nodes that the results need."""
        outputs = [self.symbol(result).index for result in results]
        needed = self.needed_by(outputs)
        numbers = {old: new for new, old in enumerate(inputs)}
        nodes = []
        for index, node in enumerate(self.nodes, len(self.inputs)):
            if index in needed:
                nodes.append(node._replace(operands=tuple(numbers[old] for old in node.operands)))
                numbers[index] = len(numbers)
        return Expression(self.name, len(inputs), nodes, [numbers[output] for output in outputs])

    def needed_by(self, outputs: Sequence[int]) -> set[int]:
        needed = set(outputs)
        for index, node in reversed(list(enumerate(self.nodes, len(self.inputs)))):
            if index in needed:
                needed.update(node.operands)
        return needed


def trace(
    name: str, input_count: int, function: Callable[..., Sequence[object]], limit: int = MAX_NODES
) -> Expression:
    tracing = Trace(name, input_count, limit)
    return tracing.finish(function(*tracing.inputs), range(input_count))


def _infix(op: str, reflected: bool = False) -> Callable[["Symbol", Any], "Symbol"]:
    def method(self: "Symbol", other: Any) -> "Symbol":
        return self.trace.emit(op, *((other, self) if reflected else (self, other)))

    return method


class Symbol:
    """Stands for a tensor or a number while a function is traced."""

    __array_ufunc__ = None  # So that NumPy's numbers defer to the reflected operators.

    def __init__(self, tracing: Trace, index: int, is_detached: bool = False) -> None:
        self.trace = tracing
        self.index = index
        self.is_detached = is_detached
        """Whether it was computed under no_grad. A use outside that adds a node `detach`."""

    __add__, __radd__ = _infix("add"), _infix("add", True)
    __sub__, __rsub__ = _infix("sub"), _infix("sub", True)
    __mul__, __rmul__ = _infix("mul"), _infix("mul", True)
    __truediv__, __rtruediv__ = _infix("div"), _infix("div", True)
    __floordiv__, __rfloordiv__ = _infix("div_floor"), _infix("div_floor", True)
    __matmul__ = _infix("matmul")
    __pow__, __rpow__ = _infix("pow"), _infix("pow", True)
    __and__ = __rand__ = _infix("bitwise_and")
    __or__ = __ror__ = _infix("bitwise_or")
    __xor__ = __rxor__ = _infix("bitwise_xor")
    __lt__, __le__, __gt__, __ge__ = _infix("lt"), _infix("le"), _infix("gt"), _infix("ge")
    __eq__, __ne__ = _infix("eq"), _infix("ne")  # type: ignore[assignment]

    def __neg__(self) -> "Symbol":
        return self.trace.emit("neg", self)

    def __abs__(self) -> "Symbol":
        return self.trace.emit("abs", self)

    def __invert__(self) -> "Symbol":
        return self.trace.emit("bitwise_not", self)

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        values = [*args, *(kwargs or {}).values()]
        values += [x for value in values if isinstance(value, list | tuple) for x in value]
        tracing = next(value.trace for value in values if isinstance(value, Symbol))
        for value in values:
            if is_array(value):
                tracing.symbol(value)  # It says that the tensor is no argument.
        name = function.__name__
        return tracing.fusible(name, f"PyTorch's {name}")(*args, **kwargs or {})

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in ("T", "mT"):
            self.trace.refuse("an expression cannot transpose; pass w.T as the argument")
        return partial(FUSIBLE.get(f"Tensor.{name}") or self.trace.fusible(name, f".{name}"), self)

    @property
    def dtype(self) -> "TypeOf":
        return TypeOf(self)

    @property
    def shape(self) -> "ShapeOf":
        return ShapeOf(self)

    def __getitem__(self, index: object) -> NoReturn:
        self.trace.refuse("an expression cannot index; pass x[...] as the argument")

    def __float__(self) -> NoReturn:
        self.trace.refuse("its values are unknown while it is traced; use ** or torch, not math")

    def __mod__(self, other: object) -> NoReturn:
        self.trace.refuse("% cannot be fused; write x - x // y * y")

    def __bool__(self) -> bool:
        self.trace.refuse("an expression cannot branch on its data; use where")


class TypeOf:
    """`x.dtype`, which is not known until a call."""

    def __init__(self, owner: Symbol) -> None:
        self.owner = owner

    def __eq__(self, other: object) -> bool:
        self.owner.trace.refuse("an expression is traced once, and cannot branch on a dtype")


class ShapeOf:
    """`x.shape`, of which only the last size can be used."""

    def __init__(self, owner: Symbol) -> None:
        self._owner = owner

    def __getitem__(self, index: object) -> Any:
        if index not in (-1, slice(-1, None)):
            self._owner.trace.refuse("of a shape, an expression can use only [-1] and [-1:]")
        length = self._owner.trace.emit("row_length", self._owner, value=1)
        return length if index == -1 else [length]

"""Turns what the rules of a user's kernel say into a plan, which native code then reads."""

import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple, TypeVar

from tiletune._kernel_parameters import Declared, Name, Parameters, listed
from tiletune._load import native
from tiletune._values import as_number, dtype_name

T = TypeVar("T")
Config = dict[str, Any]
Rule = Callable[[Config, native.Problem], T]
Extents = int | Sequence[int]
Tiles = Mapping[Name, Sequence[int]]
Scratch = Sequence[tuple[Any, Extents]] | Mapping[str, tuple[Any, Extents]]

LAUNCH_RULES = ("grid", "block", "cluster", "shared_bytes", "tensor_maps", "pipeline")
_SWIZZLE_ALIGNMENT = 1024
_LAUNCH_FIELDS = ("entry", *LAUNCH_RULES, "constants", "args")


class Operand(NamedTuple):
    source: str
    """It is an `argument` or a `scratch` tensor, with its position for a value, or a `number`."""
    value: Any
    tile: tuple[int, ...] | None = None


class Launch(NamedTuple):
    entry: str
    config: Config
    grid: tuple[int, ...]
    block: tuple[int, ...]
    cluster: tuple[int, ...]
    shared_bytes: int
    operands: list[Operand]


class Plan(NamedTuple):
    scratch: list[tuple[str, tuple[int, ...]]]
    launches: list[Launch]


def integers(title: str, what: str, values: Any) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, values if isinstance(values, Iterable) else [values]))
    except TypeError:
        raise native.Error(f"{title}: {what} is {values!r}, and must be integers") from None


def checked_constants(title: str, values: Mapping[str, Any]) -> Config:
    def checked(key: str, value: Any) -> float:
        if value is None or isinstance(value, str):
            raise native.Error(f"{title}: the constant {key} is {value!r}, and must be a number")
        is_float = isinstance(value, Real) and not isinstance(value, Integral)
        return float(value) if is_float else integers(title, key, [value])[0]

    return {key: checked(key, value) for key, value in values.items()}


class _Choices(dict[str, Any]):
    def __missing__(self, key: str) -> Any:
        raise KeyError(f"{key}: `valid` runs before `constants`, and sees only {', '.join(self)}")


class Planner:
    """`rules` are the arguments of `Kernel` that are rules. It must not refer to the kernel, which
    native code holds it for."""

    def __init__(
        self,
        title: str,
        entry: str,
        rules: Mapping[str, Any],
        parameters: Parameters,
        declared: Callable[[str], Declared | None],
    ) -> None:
        self._title, self._entry, self._parameters, self._declared = (
            title,
            entry,
            parameters,
            declared,
        )
        self._rules = {name: rule for name, rule in rules.items() if rule}

    def is_valid(self, config: Config, problem: native.Problem) -> bool:
        valid = self._rules.get("valid")
        return valid is None or bool(valid(_Choices(config | self._presence(problem)), problem))

    def preference(self, problem: native.Problem) -> Config:
        preferred = self._rules["prefer"](problem) if "prefer" in self._rules else None
        return {
            key: integers(self._title, key, [value])[0] for key, value in (preferred or {}).items()
        }

    def plan(self, config: Config, problem: native.Problem) -> Plan:
        def ask(rule: str, otherwise: Any) -> Any:
            return self._rules[rule](config, problem) if rule in self._rules else otherwise

        config |= self._presence(problem)
        config |= checked_constants(self._title, ask("constants", {}))
        scratch = ask("scratch", ())
        names = [*scratch] if isinstance(scratch, Mapping) else []
        tensors = [
            (dtype_name(dtype), integers(self._title, "a scratch shape", shape))
            for dtype, shape in (scratch.values() if names else scratch)
        ]
        if "launches" in self._rules:
            given = ask("launches", ())
            if isinstance(given, Mapping) or len(names) != len(tensors):
                raise native.Error(
                    f"{self._title}: launches must return a list, and scratch a dict"
                )
            launches = [
                self._launch(one, config, problem, self._named_operands(one, names))
                for one in map(self._checked, given)
            ]
            return Plan(tensors, launches)

        parameters = self._parameters.all
        constant = {i for i, one in enumerate(parameters) if one.role == native.Role.constant}
        operands = [
            Operand("argument", i) for i in range(problem._argument_count) if i not in constant
        ]
        operands += [Operand("scratch", i) for i in range(len(tensors))]
        launch = {rule: ask(rule, None) for rule in LAUNCH_RULES if rule in self._rules}
        return Plan(
            tensors, [self._launch(launch | {"entry": self._entry}, config, problem, operands)]
        )

    def _presence(self, problem: native.Problem) -> Config:
        """For each optional tensor `x`, the constant `has_x`."""
        return {
            f"has_{self._parameters.names[i]}": int(
                problem.numel(i) > 0 or problem.dtype(i) != "bool"
            )
            for i in self._parameters.optional
        }

    def _checked(self, launch: Any) -> Mapping[str, Any]:
        if not isinstance(launch, Mapping) or not {"entry", "grid"} <= launch.keys() <= {
            *_LAUNCH_FIELDS
        }:
            raise native.Error(
                f"{self._title}: a launch is {launch!r}, and must be a dict with an entry and a "
                f"grid, and no keys but: {', '.join(_LAUNCH_FIELDS)}"
            )
        return launch

    def _named_operands(self, launch: Mapping[str, Any], scratch: list[str]) -> list[Operand]:
        entry, args = launch["entry"], launch.get("args")
        if args is None:
            if (declared := self._declared(entry)) is None:
                raise native.Error(
                    f"{self._title}: the source has no one `__global__` function {entry} to read. "
                    "If a macro writes it, give its launch `args`"
                )
            args = [name for name, *_ in declared]

        def operand(arg: Any) -> Operand:
            if not isinstance(arg, str):
                return Operand("number", as_number(arg))
            if arg in scratch:
                return Operand("scratch", scratch.index(arg))
            if arg in self._parameters.names:
                return Operand("argument", self._parameters.names.index(arg))
            known = ", ".join([*self._parameters.names, *scratch])
            raise native.Error(
                f"{self._title}: {entry} is to be passed {arg}, which is none of: {known}"
            )

        return [operand(arg) for arg in listed(args)]

    def _launch(
        self,
        launch: Mapping[str, Any],
        config: Config,
        problem: native.Problem,
        operands: list[Operand],
    ) -> Launch:
        config = config | checked_constants(self._title, launch.get("constants", {}))
        if "block" not in launch and "threads" not in config:
            raise native.Error("it needs a block rule, or a parameter named threads")
        stage_bytes, mapped = self._pipeline(launch.get("pipeline", {}), config, problem)
        self._check_takes_maps(launch["entry"], operands, launch.get("pipeline", {}))
        for name, tile in {**mapped, **launch.get("tensor_maps", {})}.items():
            plain = Operand("argument", self._parameters.position_of("tensor_maps", name))
            if plain not in operands:
                raise native.Error(
                    f"tensor_maps names argument {plain.value}, counting from 0, "
                    "which the kernel is not passed"
                )
            operands[operands.index(plain)] = plain._replace(tile=self._dim3("a mapped tile", tile))
        return Launch(
            launch["entry"],
            config,
            self._dim3("grid", launch["grid"]),
            self._dim3("block", launch["block"] if "block" in launch else config["threads"]),
            self._dim3("cluster", launch.get("cluster", 1)),
            integers(self._title, "shared_bytes", launch.get("shared_bytes", 0))[0] + stage_bytes,
            operands,
        )

    def _pipeline(self, tiles: Tiles, config: Config, problem: native.Problem) -> tuple[int, Tiles]:
        """The shared memory of a pipeline of these tiles, and those to pass as tensor maps."""
        if not tiles:
            return 0, {}
        if not isinstance(tiles, Mapping) or "stages" not in config:
            raise native.Error(
                f"{self._title}: pipeline must return a dict of each tensor's (rows, cols), and "
                "needs a parameter or a constant named stages"
            )
        positions = [self._parameters.position_of("pipeline", name) for name in tiles]
        units = 0
        for position, tile in zip(positions, tiles.values(), strict=True):
            size = math.prod(integers(self._title, "a tile", tile)) * problem.element_bytes(
                position
            )
            units += -(-size // _SWIZZLE_ALIGNMENT)
        has_engine = problem.gpu.sm >= 90 or problem.gpu.sm == 0  # The emulator's is 0.
        is_mapped = has_engine and all(map(problem.can_map, positions))
        return (config["stages"] * units + 1) * _SWIZZLE_ALIGNMENT, tiles if is_mapped else {}

    def _check_takes_maps(self, entry: str, operands: list[Operand], tiles: Tiles) -> None:
        """On every GPU, since the compiler does not complain, and only some would fault."""
        mapped = [Operand("argument", self._parameters.position_of("pipeline", x)) for x in tiles]
        declared = (self._declared(entry) or ()) if mapped else ()
        for operand, (name, *_, text) in zip(operands, declared, strict=False):
            if operand in mapped and "__grid_constant__" not in text:
                raise native.Error(
                    f"{self._title}: the pipeline may pass {name} as a tensor map, so declare it "
                    f"as `const __grid_constant__ auto {name}`"
                )

    def _dim3(self, what: str, extents: Extents) -> tuple[int, ...]:
        values = integers(self._title, what, extents)
        if len(values) > 3:
            raise native.Error(
                f"{self._title}: {what} is {extents!r}, and has more than 3 dimensions"
            )
        return values + (1,) * (3 - len(values))

"""Users' own CUDA kernels."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, partial
from os import PathLike
from pathlib import Path
from typing import Any

from tiletune._any_kernel import AnyKernel, make_spec
from tiletune._kernel_parameters import NOT_DECLARED, Name, Names, Parameters, listed
from tiletune._kernel_plans import (
    LAUNCH_RULES,
    Config,
    Extents,
    Planner,
    Rule,
    Scratch,
    Tiles,
    integers,
)
from tiletune._load import native

_RULES = (*LAUNCH_RULES, "valid", "prefer", "constants", "scratch", "launches")


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def next_power_of_two(n: int) -> int:
    """The least power of two that is at least `n`."""
    return 1 << max(n - 1, 0).bit_length()


def _check_rules(title: str, arguments: Mapping[str, Any]) -> None:
    for rule in _RULES:
        given, takes = arguments[rule], ["p"] if rule == "prefer" else ["c", "p"]
        start = f"lambda {', '.join(takes)}:"
        if given and not callable(given):
            raise native.Error(
                f"{title}: {rule} must be a function, such as `{start} {given!r:.60}`"
            )
        if inspect.isfunction(given):
            try:
                inspect.signature(given, follow_wrapped=False).bind(*takes)
            except TypeError:
                raise native.Error(
                    f"{title}: {rule} must begin `{start}`, with c the candidate and p the problem"
                ) from None
    if not (arguments["launches"] or arguments["grid"]):
        raise native.Error(f"{title}: it needs a grid rule, or a launches rule")
    if arguments["launches"] and any(arguments[rule] for rule in LAUNCH_RULES):
        raise native.Error(
            f"{title}: with launches, {', '.join(LAUNCH_RULES)} belong to each launch"
        )


class Kernel(AnyKernel):
    """CUDA source that is tuned on first use. docs/python-kernels.md describes each argument.

    `space` gives each tuning parameter's values, the default first. Rules take a candidate, as a
    dict, and the Problem; they run only when a shape is new. The call's arguments have the names
    that the source gives them, and its `Output` parameters are written.
    """

    def __init__(
        self,
        source: str,
        entry: str,
        *,
        grid: Rule[Extents] | None = None,
        space: Mapping[str, Iterable[int]] | None = None,
        parameters: Iterable[str] | None = None,
        out: Names = (),
        inout: Names = (),
        keyed: Names = (),
        optional: Names = (),
        constant_memory: Mapping[str, int] | None = None,
        valid: Rule[object] | None = None,
        prefer: Callable[[native.Problem], Config | None] | None = None,
        constants: Rule[Config] | None = None,
        block: Rule[Extents] | None = None,
        cluster: Rule[Extents] | None = None,
        shared_bytes: Rule[int] | None = None,
        scratch: Rule[Scratch] | None = None,
        tensor_maps: Rule[Tiles] | None = None,
        pipeline: Rule[Tiles] | None = None,
        launches: Rule[Sequence[Mapping[str, Any]]] | None = None,
        macros: bool = False,
        headers: Mapping[str, str] | None = None,
        include_directories: Iterable[str | PathLike[str]] = (),
        options: Iterable[str] = (),
        tolerance: float | None = None,
        tolerance_of_largest: bool = False,
        integer_tolerance: int = 0,
        generate_data: bool = True,
        partial_outputs: bool = False,
        borrow: bool = False,
        ignored_sizes: Iterable[tuple[Name, int]] = (),
        name: str | None = None,
        version: int = 0,
    ) -> None:
        if not isinstance(space or {}, Mapping):
            raise native.Error(f"{name or entry}: space must be a dict of each parameter's values")
        # An iterator can be read only once, and these are read again when the kernel is pickled.
        space = {key: integers(name or entry, key, values) for key, values in (space or {}).items()}
        out, inout, keyed, optional = map(listed, (out, inout, keyed, optional))
        parameters = None if parameters is None else [*map(str, listed(parameters))]
        include_directories = [Path(directory).absolute() for directory in include_directories]
        options, ignored_sizes = list(options), list(ignored_sizes)
        if not all(isinstance(one, Iterable) and len([*one]) == 2 for one in ignored_sizes):
            raise native.Error(
                f"{name or entry}: ignored_sizes must list (argument, dimension) pairs"
            )
        if not all(one.isidentifier() for one in parameters or ()):
            raise native.Error(f"{name or entry}: parameters must be a list of names")
        given = locals()
        self._define({key: given[key] for key in inspect.signature(Kernel).parameters})

    def _define(self, arguments: dict[str, Any]) -> None:
        entry = arguments["entry"]
        title = arguments["name"] or entry
        _check_rules(title, arguments)
        spec = make_spec(title, arguments)

        declared = cache(partial(native.declared_parameters, spec))
        known = declared(entry) or []
        if arguments["parameters"] is not None:
            by_name = {one[0]: one for one in known}
            known = [by_name.get(name, (name, False, None, "")) for name in arguments["parameters"]]
        parameters = Parameters(
            title,
            known,
            {role: arguments[role] for role in ("out", "inout", "keyed")},
            arguments["constant_memory"] or {},
            arguments["optional"],
            has_scratch=bool(arguments["scratch"] and not arguments["launches"]),
        )
        if not parameters.all and declared(entry) is None:
            raise native.Error(f"{title:.60}: nothing is known to be written, since {NOT_DECLARED}")
        spec.ignored_sizes = [
            (parameters.position_of("ignored_sizes", name), dim)
            for name, dim in arguments["ignored_sizes"]
        ]

        planner = Planner(
            title, entry, {rule: arguments[rule] for rule in _RULES}, parameters, declared
        )
        kernel = native.Kernel(
            spec,
            [(key, list(values)) for key, values in arguments["space"].items()],
            parameters.all,
            arguments.get("is_pinned", False),
            planner.is_valid,
            planner.preference,
            planner.plan,
        )
        self._adopt(arguments, parameters, kernel)

    def pin(self, /, **values: int) -> "Kernel":
        """A kernel like this one, with these values for some of its tuning parameters. If that
        leaves one candidate, it runs at once, and is neither checked nor timed."""
        space = self._arguments["space"]
        if unknown := values.keys() - space.keys():
            raise native.Error(
                f"{self._name}: its space has no {min(unknown)}, only: {', '.join(space)}"
            )
        space = space | {key: integers(self._name, key, [value]) for key, value in values.items()}
        # Under a name of its own, its winners do not replace this kernel's.
        name = f"{self._name}[{', '.join(f'{key}={space[key][0]}' for key in sorted(values))}]"
        pinned = Kernel.__new__(Kernel)
        is_settled = all(len(choices) == 1 for choices in space.values())
        pinned._define(self._arguments | {"space": space, "name": name, "is_pinned": is_settled})
        return pinned

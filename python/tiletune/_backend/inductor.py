"""All that the back end uses of Inductor."""

from collections.abc import Callable, Sequence
from typing import Any

import torch._inductor as inductor
from torch._inductor import config
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch.fx import Graph, GraphModule

Pass = Callable[[Graph], None]


def call_directly(op: Any, function: Callable[..., Any]) -> None:
    """Has generated code call the function, since the dispatcher would take longer than it does."""
    from torch._inductor.codegen import custom_extern_kernel_codegen as registry

    def write(node: Any, write_line: Callable[[str], None]) -> None:
        write_line(f"from {function.__module__} import {function.__name__}")
        write_line(f"{node.get_name()} = {function.__name__}({', '.join(node.codegen_args())})")

    registry.CUSTOM_EXTERN_KERNEL_CODEGEN[f"torch.ops.{op}"] = registry.CustomCodegen(write)


class _Passes(CustomGraphPass):
    """The user's own passes over the joint graph, and then ours."""

    def __init__(self, theirs: Any, ours: Pass, key: str) -> None:
        self._theirs = theirs if isinstance(theirs, list | tuple) else [theirs] if theirs else []
        self._ours, self._key = ours, key

    def __call__(self, graph: Graph) -> None:
        for run in (*self._theirs, self._ours):
            run(graph)

    def uuid(self) -> Any:
        """With None, Inductor caches nothing, as it would for a pass that has no key."""
        keys = [one.uuid() if isinstance(one, CustomGraphPass) else None for one in self._theirs]
        return None if None in keys else (self._key, *keys)


class Settings:
    """Inductor's configuration, with what `torch.compile` was given laid over it."""

    def __init__(self, mode: str | None, options: dict[str, Any]) -> None:
        self._changes = inductor.list_mode_options(mode or "default") | {
            name.replace("-", "_"): value for name, value in options.items()
        }

    def __getitem__(self, name: str) -> Any:
        return self._changes.get(name, getattr(config, name))

    def compile_alone(self, module: GraphModule, example_inputs: Sequence[Any]) -> Any:
        return inductor.compile(module, list(example_inputs), self._changes)

    def compile(
        self,
        module: GraphModule,
        example_inputs: Sequence[Any],
        joint_pass: Pass,
        called: Callable[..., Any],
        key: str,
    ) -> Any:
        """The graph may hold calls of `called`. `key` changes whenever that or the pass does."""
        cacheable = {f"{called.__module__}.{called.__name__}": key}
        ours = {
            "joint_custom_pre_pass": _Passes(self["joint_custom_pre_pass"], joint_pass, key),
            "unsafe_marked_cacheable_functions": self["unsafe_marked_cacheable_functions"]
            | cacheable,
        }
        return inductor.compile(module, list(example_inputs), self._changes | ours)

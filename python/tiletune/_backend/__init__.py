"""`torch.compile(model, backend="tiletune")`, which is Inductor with some regions taken out.

There are two passes. The first is over Dynamo's graph, where a layer is still whole, and gives it a
backward pass of our own. The second is over the joint graph of the forward and the backward pass,
where the products and scatters of gradients first show.
"""

import hashlib
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

from torch.fx import GraphModule

from tiletune._backend import attention, channel_norms, inductor, losses, operators, row_regions
from tiletune._backend.joint import rewrite_joint
from tiletune._backend.policy import Policy
from tiletune._backend.rewriter import Rewriter, graphs_in, region
from tiletune._load import native

_RULES = attention.RULES | losses.RULES | channel_norms.RULES | operators.RULES | row_regions.RULES
_FORCE = "tiletune.force"


@cache
def _digest() -> str:
    """Inductor's caches hold our backward passes as they were traced, so this is in their keys."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    contents = b"".join(path.read_bytes() for path in sources)
    return hashlib.sha256(native.version.encode() + contents).hexdigest()


def compile_graph(
    module: GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: dict[str, Any] | None = None,
) -> Any:
    """The back end. `mode` and `options` are Inductor's, but for the option `tiletune.force`."""
    options = dict(options or {})
    force = options.pop(_FORCE, native.settings().device == "emulator")
    if not isinstance(force, bool):
        raise native.Error(f"the option {_FORCE} is {force!r}, and must be True or False")
    settings = inductor.Settings(mode, options)
    if settings["cpp_wrapper"]:  # Our kernels are called from Python.
        return settings.compile_alone(module, example_inputs)
    policy = Policy(
        force,
        may_draw=not settings["fallback_random"],
        layouts_may_change=settings["layout_optimization"],
    )
    for part in graphs_in(module):
        Rewriter(part, policy).apply(_RULES)
    key = f"{_digest()} {policy}"
    return settings.compile(module, example_inputs, partial(rewrite_joint, policy), region, key)

"""What a call of each operator costs the host, beside PyTorch's, on tensors too small to matter."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import torch

import tiletune
from compare import cases, timing
from tiletune._operator import OPERATORS
from tiletune._program import ELEMENTWISE

SIZE = 64
CHAIN = 20
TARGETS = {"plain": 1.0, "recorded": 2.2, "chain": 1.5}

Arguments = tuple[Any, ...]


def operator_names() -> list[str]:
    known = {*OPERATORS, *ELEMENTWISE, "dropout"}
    return sorted(name for name in dir(tiletune) if name in known)


def sample_arguments(name: str, device: str) -> Arguments:
    """Positional arguments that both libraries take, from the names and kinds in the record."""
    if name.startswith("fractional_max_pool"):
        dims = int(name[-2])
        samples = torch.rand(2, 4, dims, device=device)
        return torch.rand(2, 4, *[8] * dims, device=device), 2, 4, None, False, samples
    if name == "scaled_dot_product_attention":
        return tuple(torch.rand(1, 2, SIZE, SIZE, device=device).half() for _ in "qkv")
    if "_pool" in name:
        return torch.rand(2, 4, *[8] * int(name[-2]), device=device), *[2] * (
            1 + name.startswith("lp")
        )
    if name.startswith("conv"):
        return tuple(torch.rand(8, 8, *[size] * int(name[-2]), device=device) for size in (8, 3))
    if name.startswith("bitwise"):
        return (torch.arange(SIZE, device=device),) * len(ELEMENTWISE[name].parameters)

    def matrix(parameter: str) -> torch.Tensor:
        values = torch.rand(SIZE, SIZE, device=device)
        if parameter in ("index", "target"):
            return values.argsort()
        return values > 0.5 if parameter in ("condition", "mask") else values

    x, y, order = matrix("input"), matrix("other"), matrix("index")
    particular: dict[str, Arguments] = {
        **dict.fromkeys(("cross_entropy", "nll_loss"), (x, order[0])),
        **dict.fromkeys(("cat", "stack"), (x, y)),
        "addmv": (y[0], x, y[1]),
        **dict.fromkeys(("batch_norm", "instance_norm"), (x[None], None, None, y[0], y[1], True)),
        **dict.fromkeys(("elu", "leaky_relu", "softplus", "round"), (x,)),
        "bincount": (order[0],),
        "bmm": (x[None], y[None]),
        "group_norm": (x[None], 2, y[0], y[1]),
        "select_copy": (x, 0, 1),
        "quantile": (x, 0.5),
        "threshold": (x, 0.5, 0.0),
        "dropout": (x,),
        "embedding": (order[0], x),
        "index_add": (x, 0, order[0], y),
        "index_select": (x, 0, order[0]),
        "linear_cross_entropy": (x, y, order[0]),
        "scatter_reduce": (x, 0, order, y, "amax"),
    }
    if name in particular:
        return particular[name]
    if name in ELEMENTWISE:
        numbers = {"alpha": 1.0, "min": 0.25, "max": 0.75, "exponent": 2.0}
        return tuple(numbers.get(p) or matrix(p) for p in ELEMENTWISE[name].parameters)
    arguments: list[Any] = []
    for parameter in OPERATORS[name].record.parameters:
        if parameter.kind == "Tensor":
            arguments.append(
                matrix(parameter.name)[0] if parameter.may_be_none else matrix(parameter.name)
            )
        elif parameter.name == "dim" or not parameter.default:
            arguments.append({"LastSizes": [SIZE], "int": 8}.get(parameter.kind, -1))
        else:
            break
    return tuple(arguments)


def calls_of(function: cases.Function, arguments: Arguments) -> dict[str, Callable[[], Any]]:
    """The first float tensor is the one that needs a gradient."""
    slot = next((i for i, x in enumerate(arguments) if x.is_floating_point()), None)
    if slot is None:
        return {"plain": partial(function, *arguments)}
    before, after = arguments[:slot], arguments[slot + 1 :]
    leaves = [arguments[slot].clone().requires_grad_() for _ in range(CHAIN)]
    result = function(*before, leaves[0], *after)
    is_tuple = isinstance(result, tuple)
    result = result[0] if is_tuple else result
    calls = {"plain": partial(function, *arguments)}
    if not result.requires_grad:
        return calls  # type: ignore[return-value]
    incoming = torch.ones_like(result)

    def in_turn() -> Any:
        hidden = leaves[0]
        for _ in range(CHAIN):
            hidden = function(*before, hidden, *after)
            hidden = hidden[0] if is_tuple else hidden
        return torch.autograd.grad(hidden, leaves[0], incoming)

    def side_by_side() -> Any:
        results = [function(*before, leaf, *after) for leaf in leaves]
        firsts = [y[0] for y in results] if is_tuple else results
        return torch.autograd.grad(firsts, leaves, [incoming] * CHAIN)

    return {
        **calls,
        "recorded": partial(function, *before, leaves[0], *after),
        "chain": in_turn if result.shape == leaves[0].shape else side_by_side,
    }


def pytorchs(name: str) -> cases.Function:
    """PyTorch's quickest public function that takes the same arguments."""
    is_functional = name == "multilabel_margin_loss" or not hasattr(torch, name)
    library = torch.nn.functional if is_functional else torch
    return cases.WITHOUT_A_NAMESAKE.get(name) or _of_tensors(library, name)


def ours(name: str) -> cases.Function:
    return _of_tensors(tiletune, name)


def _of_tensors(library: Any, name: str) -> cases.Function:
    function: cases.Function = getattr(library, name)
    return (lambda *tensors: function(tensors)) if name in ("cat", "stack") else function


def measure(names: list[str]) -> dict[str, dict[str, dict[str, float]]]:
    """By operator, kind of call and library, the microseconds for one call of the operator."""
    arguments = {name: sample_arguments(name, "cuda") for name in names}

    def prepared(name: str) -> dict[str, Callable[[], Any]]:
        calls = calls_of(ours(name), arguments[name])
        for call in calls.values():
            call()
        return calls

    mode = tiletune.settings()["mode"]
    tiletune.configure(mode="cached")
    with ThreadPoolExecutor(8) as pool:  # So that the kernels compile side by side.
        own = dict(zip(names, pool.map(prepared, names), strict=True))
    results: dict[str, dict[str, dict[str, float]]] = {name: {} for name in names}
    for name in names:
        theirs = calls_of(pytorchs(name), arguments[name])
        for kind, call in own[name].items():
            theirs[kind]()
            count = CHAIN if kind == "chain" else 1
            both = {"tiletune": call, "eager": theirs[kind]}
            times = timing.host_microseconds(both, bursts=31, longest=100 // count)
            results[name][kind] = {library: time / count for library, time in times.items()}
    tiletune.configure(mode=mode)
    return results


def table(results: dict[str, dict[str, dict[str, float]]]) -> list[list[str]]:
    def cells(times: dict[str, float] | None, at_most: float) -> list[str]:
        if times is None:
            return ["", "", ""]
        ratio = times["tiletune"] / times["eager"]
        verdict = f"{ratio:.2f}" + (" MISSED" if ratio > at_most else "")
        return [f"{times['tiletune']:.1f}", f"{times['eager']:.1f}", verdict]

    header = [
        text
        for kind, most in TARGETS.items()
        for text in (f"{kind} µs", "eager", f"ratio ({most})")
    ]
    return [["Operator", *header]] + [
        [name, *(cell for kind, most in TARGETS.items() for cell in cells(kinds.get(kind), most))]
        for name, kinds in results.items()
    ]

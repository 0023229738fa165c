"""For the tests of torch.compile's back end."""

from contextlib import contextmanager

import torch
from torch.utils._pytree import tree_leaves

import tiletune
from support import randn
from tiletune._replacements import COMPILED

FORCE = "tiletune.force"


def compiled(function, dynamic=None, **options):
    options = {FORCE: True} | options
    return torch.compile(function, backend="tiletune", dynamic=dynamic, options=options)


def compiled_calls():
    return [row for row in tiletune.replacements() if row["status"] == "compiled"]


@contextmanager
def regions_run():
    """Gives a set, which is filled in at the end with the names of our kernels that graphs ran."""
    for row in COMPILED.values():
        row["calls"] = 0
    found = set()
    yield found
    found |= {row["operator"].partition("::")[2] for row in compiled_calls()}


def step(function, inputs):
    """The results, and the gradients of the inputs that need one."""
    results = tree_leaves(function(*inputs))
    recorded = [y for y in results if y.requires_grad]
    grads = [randn(*y.shape, dtype=y.dtype, seed=100 + n) for n, y in enumerate(recorded)]
    wanted = [x for x in inputs if x.requires_grad]
    return results, torch.autograd.grad(recorded, wanted, grads) if recorded else ()


def assert_agrees(function, *inputs, tolerance=1e-4, options=None):
    """Compares a compiled step with eager's, and returns the regions that it ran."""
    with regions_run() as found:
        got = step(compiled(lambda *x: function(*x), **options or {}), inputs)
    torch.testing.assert_close(got, step(function, inputs), rtol=tolerance, atol=tolerance)
    return found

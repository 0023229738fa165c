"""What a Python user expects of `Kernel`: names, None, floats, several launches and a gradient."""

import pickle

import numpy as np
import pytest
import torch

import tiletune
from support import DEVICE, ON_GPU, randn

HEAD = "#include <tiletune/tile.cuh>\nusing namespace tiletune;\n"
AFFINE = (
    HEAD
    + """
// Not this: __global__ void affine(int wrong) {
template <class Config>
__global__ void __launch_bounds__(Config::threads)
affine(Input<1> auto x, /* may be None, */ Input<1> auto bias, Output<1> auto y, float factor) {
  const auto tile = Tile<Config, Config::threads>::at(program_id());
  auto values = load(x, tile) * factor;
  if constexpr (Config::has_bias) values += load(bias, tile);
  store(y, tile, values);
}"""
)


def blocks_for_x(c, p):
    return tiletune.ceil_div(p.numel("x"), c["threads"])


def affine(**changes):
    arguments = {"space": {"threads": [64, 128]}, "optional": "bias", "grid": blocks_for_x}
    return tiletune.Kernel(AFFINE, "affine", **arguments | changes)


X, BIAS = randn(100), randn(100, seed=1)


def test_arguments_go_by_name_and_outputs_are_known(tuning):
    kernel = affine(constants={}, scratch=())  # An empty rule is none.
    results = [torch.empty_like(X) for _ in range(4)]
    kernel(X, BIAS, results[0], 2)
    kernel(factor=2, y=results[1], bias=BIAS, x=X)
    kernel(X, None, results[2], 2)
    kernel(X, y=results[3], factor=2)
    torch.testing.assert_close(results, [2 * X + BIAS] * 2 + [2 * X] * 2)
    assert (tuning()["tuned"], results[3]._version) == (2, 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda y: affine()(X, y=y, scale=2),
            "given scale, and its parameters are: x, bias, y, factor",
        ),
        (lambda y: affine()(X, x=X, y=y, factor=2), "it is given x twice"),
        (lambda y: affine()(X, factor=2), "it is not given y"),
        (
            lambda y: affine()(None, BIAS, y, 2),
            "argument 0 \\(x\\) is None, which only a tensor that is named in `optional`",
        ),
        (lambda y: affine(inout="z"), "inout names z, and its parameters are"),
        (lambda y: affine(out=10**9), "must be from 0 to 31"),
        (lambda y: affine()(X, BIAS, y), "it is not given factor"),
        (lambda y: affine()(X, 1.0, y, 2), "argument 1 must be a tensor, for bias"),
        (lambda y: affine(grid=(3,)), "grid must be a function, such as `lambda c, p: "),
        (lambda y: affine(space=[{"threads": 64}]), "space must be a dict"),
        (lambda y: affine(tolerance="1e-3"), "tolerance cannot be '1e-3'"),
        (lambda y: affine(ignored_sizes=("x", 0)), "ignored_sizes must list"),
        (lambda y: tiletune.Kernel(AFFINE, "afine", grid=blocks_for_x), "no one `__global__`"),
        (lambda y: tiletune.for_each_candidate(list, print), "no kernel was called"),
        (lambda y: total(launches=lambda c, p: {"entry": "finish"})(X, y), "must return a list"),
        (lambda y: affine().as_function(lambda input: y, dict), "outputs takes input"),
        (lambda y: affine(grid=None), "it needs a grid rule"),
        (lambda y: affine(grid=lambda c, p: p.numel("n"))(X, y=y, factor=2), "a rule asks for n"),
        (lambda y: affine().pin(vec=2), "its space has no vec, only: threads"),
        (lambda y: affine().compile(X, y=y, factor=2, architecture="hopper"), "one of sm_75, "),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(tiletune.Error, match=message):
        call(torch.empty_like(X))


def test_a_declaration_that_a_macro_writes_gets_its_names_from_the_author():
    source = """#define KERNEL(name) extern "C" __global__ void name
    KERNEL(put)(int* y, const int* x, int n) { *y = x ? *x : n; }"""
    options = {"macros": True, "grid": lambda c, p: 1, "block": lambda c, p: 1}
    with pytest.raises(tiletune.Error, match="give its parameters' names as `parameters`"):
        tiletune.Kernel(source, "put", out="y", **options)
    kernel = tiletune.Kernel(
        source, "put", parameters=["y", "x", "n"], out="y", optional="x", **options
    )
    y = torch.zeros(2, dtype=torch.int32, device=DEVICE)
    kernel(y[:1], n=7)
    kernel(y[1:], y[:1], n=9)
    assert y.tolist() == [7, 7]


@pytest.mark.skipif(ON_GPU, reason="NumPy's arrays are for the emulator")
def test_none_beside_the_arrays_of_another_library():
    y = np.empty(100, np.float32)
    affine()(X.numpy(), y=y, factor=2)
    assert (y == 2 * X.numpy()).all()


@pytest.mark.parametrize("macros", [False, True])
def test_float_constants(macros):
    prefix = "" if macros else "Config::"
    source = f"""{"" if macros else "template <class Config>"} __global__ void put(float* y) {{
      static_assert({prefix}whole == 3 && sizeof({prefix}small) == sizeof(float));
      y[0] = {prefix}small, y[1] = {prefix}least, y[2] = {prefix}whole / 2;
    }}"""
    kernel = tiletune.Kernel(
        source,
        "put",
        macros=macros,
        out="y",
        constants=lambda c, p: {"small": np.float64(1e-5), "least": -float("inf"), "whole": 3},
        grid=lambda c, p: c["small"] < 1,
        block=lambda c, p: 1,
    )
    kernel(y := torch.empty(3, device=DEVICE))
    assert y.tolist() == [np.float32(1e-5), -float("inf"), 1]


TOTAL = (
    HEAD
    + """
template <class Config>
__global__ void add_tiles(Input<1> auto x, Output<1> auto parts) {
  const float part = sum(load(x, Tile<Config, Config::span>::at(program_id())));
  if (thread_id() == 0) parts(program_id()) = part;
}
template <class Config>
__global__ void finish(Input<1> auto values, Output<1> auto y, float factor) {
  const float total = sum(load(values, Tile<Config, 64>::at(0)));
  if (thread_id() == 0) y(0) = total * factor + Config::offset;
}"""
)


def total(**changes):
    def parts(c, p):
        return tiletune.ceil_div(p.numel("x"), c["span"])

    arguments = {
        "parameters": ["x", "y"],
        "out": "y",
        "space": {"threads": [32], "span": [32, 64]},
        "scratch": lambda c, p: {"parts": (torch.float32, parts(c, p))},
        "launches": lambda c, p: [
            {"entry": "add_tiles", "grid": parts(c, p)},
            {"entry": "finish", "grid": 1, "args": ["parts", "y", 0.5], "constants": {"offset": 1}},
        ],
    }
    return tiletune.Kernel(TOTAL, "total", **arguments | changes)


def test_several_launches_and_every_candidate(tuning):
    kernel, y, seen = total(), torch.empty(1, device=DEVICE), []

    def check(name):
        torch.testing.assert_close(y[0], X.sum() / 2 + 1)
        seen.append(name)
        y.zero_()

    tiletune.for_each_candidate(lambda: kernel(X, y=y), check)
    assert (seen, tuning()["timed"]) == (
        ["total threads=32 span=32", "total threads=32 span=64"],
        0,
    )
    kernel(X, y)
    check("")
    assert tuning()["timed"] == 2


@pytest.mark.parametrize(
    ("launch", "message"),
    [
        (
            {"entry": "finish", "grid": 1},
            "finish is to be passed values, which is none of: x, y, parts",
        ),
        ({"entry": "finish", "blocks": 1}, "must be a dict with an entry and a grid"),
        ({"entry": "missing", "grid": 1}, "give its launch `args`"),
    ],
)
def test_a_launchs_mistakes_are_named(launch, message):
    with pytest.raises(tiletune.Error, match=message):
        total(launches=lambda c, p: [launch])(X, X[:1].clone())


def test_a_pinned_candidate_runs_at_once_and_leaves_the_winner_alone(tuning):
    kernel, y, names = affine(), torch.empty_like(X), []
    pinned = pickle.loads(pickle.dumps(kernel.pin(threads=32)))
    pinned(X, y=y, factor=2)
    assert tuning() == {"compiled": 1, "timed": 0, "tuned": 0, "reused": 0}
    assert torch.equal(y, 2 * X)
    pinned.for_each_candidate(lambda: pinned(X, y=y, factor=2), names.append)
    kernel(X, y=y, factor=2)
    assert (names, tuning()["timed"]) == (["affine[threads=32] threads=32"], 2)


def test_compile_needs_no_gpu_and_no_memory():
    source = """template <class Config> __global__ void reverse(float* y) {
      static_assert(Config::threads < 512);
      __shared__ float held[Config::threads];
      held[threadIdx.x] = y[threadIdx.x];
      __syncthreads();
      y[threadIdx.x] = held[Config::threads - 1 - threadIdx.x];
    }"""
    kernel = tiletune.Kernel(
        source,
        "reverse",
        inout="y",
        space={"threads": [64, 128, 512]},
        grid=lambda c, p: 1,
        shared_bytes=lambda c, p: p.gpu.sm,
    )
    y = torch.empty(1 << 33, device="meta")
    small, large, broken = kernel.compile(y, architecture="sm_80")
    assert (small["candidate"], small["spilled_bytes"], small["error"]) == ("threads=64", 0, None)
    assert (small["shared_bytes"], large["shared_bytes"]) == (256 + 80, 512 + 80)
    assert 0 < small["registers"] < 32 and broken["error"].startswith("source.cu, line 2: static")
    assert kernel.pin(threads=64).compile(y=y)[0]["shared_bytes"] == 256 + 90
    with pytest.raises(tiletune.Error, match="threads=512 does not compile"):
        kernel.pin(threads=512).compile(y)


@pytest.mark.parametrize("compiles", [False, True])
def test_a_backward_pass_is_attached(compiles):
    kernel = affine()

    def backward(grad_y, factor):
        kernel(grad_y, y=(grad_x := torch.empty_like(grad_y)), factor=factor)
        return {"x": grad_x, "bias": grad_y}

    function = kernel.as_function(lambda x, bias=None, factor=2.0: torch.empty_like(x), backward)

    def model(x, bias):
        return (function(x.sin(), bias, factor=3.0) * function(x)).sum()

    if compiles:
        model = torch.compile(model, fullgraph=True, backend="inductor" if ON_GPU else "aot_eager")
    x, bias = X.clone().requires_grad_(), BIAS.clone().requires_grad_()
    expected = torch.autograd.grad(((3 * x.sin() + bias) * 2 * x).sum(), (x, bias))
    for _ in range(3):
        model(x, bias).backward()
    torch.testing.assert_close((x.grad / 3, bias.grad / 3), expected)


@pytest.mark.parametrize("wants_it", [False, True])
def test_an_unused_outputs_gradient_is_made_only_if_backward_asks_for_it(wants_it):
    source = """#include <tiletune/tile.cuh>
    template <class Config>
    __global__ void twice(tiletune::Input<1> auto x, tiletune::Output<1> auto y,
                          tiletune::Output<1> auto z) { y(0) = z(0) = x(0); }"""
    kernel = tiletune.Kernel(source, "twice", grid=lambda c, p: 1, block=lambda c, p: 1)
    of_both, of_one = lambda grad_y, grad_z: {"x": grad_y + grad_z}, lambda grad_y: {"x": grad_y}
    function = kernel.as_function(lambda x: (x.clone(), x.clone()), of_both if wants_it else of_one)
    x, incoming = X[:1].clone().requires_grad_(), X[1:2]
    y, _ = function(x)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        assert torch.autograd.grad(y, x, incoming)[0] == incoming
    assert any(event.name == "aten::zeros" for event in profile.events()) == wants_it


def test_a_functions_mistakes_are_named():
    def make(backward):
        return affine().as_function(lambda x, factor: torch.empty_like(x), backward)

    with pytest.raises(
        tiletune.Error, match="asks for grad, and may ask for: x, factor, y, grad_y"
    ):
        make(lambda grad: {})
    with pytest.raises(tiletune.Error, match="factor is missing or unknown"):
        make(lambda y: {})(X)
    with pytest.raises(tiletune.Error, match="x needs a gradient, and backward gives none"):
        make(lambda y: {})(X.clone().requires_grad_(), 2).sum().backward()


@pytest.mark.parametrize(
    ("dtype", "first", "second", "allowed", "timed"),
    [
        (torch.int8, -1, 0, 0, 1),
        (torch.int8, -1, 0, 1, 2),
        (torch.int8, 5, 7, 1, 1),
        (torch.int8, 127, -128, 1, 1),
        (torch.uint8, 127, 128, 1, 2),
        (torch.uint8, 255, 0, 1, 1),
        (torch.int64, 0, -1, 1, 2),
    ],
)
def test_quantised_outputs_may_be_off_by_one(tuning, dtype, first, second, allowed, timed):
    source = (
        HEAD
        + """template <class Config>
    __global__ void put(Output<1> auto y, int first, int second) {
      y(0) = Config::which ? second : first;
    }"""
    )
    kernel = tiletune.Kernel(
        source,
        "put",
        space={"threads": [32], "which": [0, 1]},
        grid=lambda c, p: 1,
        integer_tolerance=allowed,
    )
    kernel(torch.empty(1, dtype=dtype, device=DEVICE), first, second)
    assert tuning()["timed"] == timed


@pytest.mark.parametrize("borrow", [False, True])
def test_a_kernel_that_is_tuned_for_length_after_length_says_once_how_to_borrow(
    tuning, capfd, borrow
):
    kernel = affine(space={"threads": [64]}, borrow=borrow)
    for length in range(8, 96, 8):
        kernel(X[:length], y=torch.empty(length, device=DEVICE), factor=2)
    assert capfd.readouterr().err.count("set `borrow`") == (0 if borrow else 1)

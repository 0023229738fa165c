"""An error in a user's kernel begins with the author's line and the cause."""

import pytest
import torch

import tiletune
from support import DEVICE, randn

SOURCE = """#include <tiletune/tile.cuh>
#include "helper.cuh"
using namespace tiletune;

template <class Config>
__global__ void scale(Input<1> auto x, Output<1> auto y, float factor) {
  const auto tile = Tile<Config, 64>::at(program_id());
  BODY
}"""
GOOD = "store(y, tile, load(x, tile) * factor);"
X = randn(64)


def scale(body=GOOD, helper="", source=SOURCE, **options):
    return tiletune.Kernel(
        source.replace("BODY", body),
        "scale",
        headers={"helper.cuh": helper},
        **{"space": {"threads": [32]}, "grid": lambda c, p: 1} | options,
    )


@pytest.fixture(params=["the device's compiler", "NVRTC"])
def error_of(request):
    """Gives the lines of the message that come before the compiler's own."""

    def lines(kernel, *args):
        with pytest.raises(tiletune.Error) as raised:
            (kernel.compile if request.param == "NVRTC" else kernel)(*args)
        head, _, log = str(raised.value).partition("\n\nThe compiler's whole message:\n")
        assert "error" in log and len(head) < 700
        return head.splitlines()[1:]

    return lines


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("store(y, tile, load(x, tile) * facter);", "facter"),
        ("store(y, Tile<Config, 8, 8>::at(0, 0), load(x, tile));", ""),
        ("store(y, tile, map([](int* p) { return *p; }, load(x, tile)));", ""),
        ("store(x, tile, 1.f);", ""),
    ],
)
def test_the_authors_line_comes_first_however_deep_the_error(error_of, body, cause):
    first, shown = error_of(scale(body), X, X.clone(), 2)
    assert first.startswith("source.cu, line 8: ") and cause in first
    assert shown == f"    {body}"


def test_a_line_of_the_authors_header(error_of):
    first, shown = error_of(scale(helper="\n  int broken = nowhere;\n"), X, X.clone(), 2)
    assert first.startswith("helper.cuh, line 2: ") and shown == "    int broken = nowhere;"


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ("Input<1> x", "`Input<1> x` needs `auto` before its name"),
        ("const float* x", "`const float* x` must be one too; `x.data` is then its pointer"),
    ],
)
def test_a_parameter_that_is_declared_wrongly(error_of, written, cause):
    kernel = scale("", source=SOURCE.replace("Input<1> auto x", written))
    assert error_of(kernel, X, X.clone(), 2)[0].endswith(cause)


def test_a_missing_presence_points_to_optional(error_of):
    *_, advice = error_of(scale("if constexpr (Config::has_x) {}"), X, X.clone(), 2)
    assert advice == "In Python, naming x in `optional` defines that."


@pytest.mark.parametrize("name", ["max", "min"])
def test_max_of_two_points_to_maximum(error_of, name):
    *_, advice = error_of(scale(f"store(y, tile, {name}(load(x, tile), 0.f));"), X, X.clone(), 2)
    assert advice.endswith(f"use `{name}imum(a, b)`.")


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (
            (X.view(8, 8), X.clone(), 2),
            "the parameter `Input<1> auto x` wants a 1-D tensor, "
            "and is given a 2-D tensor, float32[8, 8]",
        ),
        (
            (2, X.clone(), 2),
            "the parameter `Input<1> auto x` wants a 1-D tensor, and is given a number",
        ),
        ((X, X.clone(), X, 2), "scale has 3 parameters (x, y, factor), and is given 4 arguments"),
        (
            (X, X.clone(), X),
            "the parameter `float factor` takes no tensor, and is given a 1-D tensor, float32[64]",
        ),
    ],
)
def test_an_argument_that_does_not_fit_names_its_parameter(error_of, args, cause):
    first, shown = error_of(scale(), *args)
    assert first == f"source.cu, line 6: {cause}" and "__global__ void scale(" in shown


@pytest.mark.parametrize(
    ("body", "place"),
    [
        ("y.data[64] = 1;", r"past the end of an output, argument 1 \(y\)"),
        ("y.data[-1] = 1;", r"before the start of an output, argument 1 \(y\)"),
        ("const_cast<float*>(x.data)[3] = 77;", r"to or beside argument 0 \(x\)"),
    ],
)
def test_a_write_out_of_bounds_names_the_argument(tuning, body, place):
    with pytest.raises(tiletune.Error, match=f"writes out of bounds:\nit writes {place}"):
        scale(GOOD + body)(X, torch.empty(64, device=DEVICE), 2)


def test_a_word_of_another_header_names_that(error_of):
    *_, advice = error_of(scale("grouped(0, 1, 1, 1);"), X, X.clone(), 2)
    assert advice == "That needs `#include <tiletune/dot.cuh>`."


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: scale()(X), "it is not given y"),
        (lambda: scale(grid=lambda meta: 1), "grid must begin `lambda c, p:`"),
        (lambda: scale()[1](X, X.clone(), 2), r"call it without \[...\]"),
        (lambda: scale(valid=lambda c, p: c["cols"])(X, X.clone(), 2), "sees only threads"),
    ],
)
def test_a_mistake_in_python_is_named(mistake, message):
    with pytest.raises((tiletune.Error, KeyError), match=message):
        mistake()


def test_an_output_that_is_read_must_be_inout(tuning, capfd):
    adding = scale("atomic_add(y, tile, load(x, tile));", space={"threads": [32, 64]})
    adding(X, torch.zeros_like(X), 2)
    assert "argument 1 is read before it is written" in capfd.readouterr().err

"""LineKernel: a user's own kernel under the plans of the built-in softmax, reductions and scans."""

import copy
import pickle
import random

import pytest
import torch

import tiletune
from support import DEVICE, randn

SOURCE = """
#include <tiletune/lines.cuh>
using namespace tiletune;

template <class Config> __global__ void __launch_bounds__(Config::threads)
scale(Input auto x, Input auto weight, Output auto y, Output auto top, float gain,
      Output auto workspace) {
  Lines<Config> lines(x, workspace);
  lines.map(
      0.0f, Maximum{}, [&](auto tile) { return load(x, tile); },
      [](auto, const auto& values) { return max<Config::axis>(abs(values)); },
      [&](auto tile, const auto& values, const auto& largest) {
        store(y, tile, (values - largest) * load(weight, tile) * gain + Config::shift);
        if (lines.starts_lines(tile)) store(top, lines.edge(), largest);
      });
}

template <class Config> __global__ void __launch_bounds__(Config::threads)
moments(Input auto x, Input auto place, Output auto y, Output auto workspace) {
  Lines<Config> lines(x, workspace);
  const auto read = [&](auto tile) {
    const auto values = load(x, tile);
    return zip(values, values * cast<float>(coordinates<Config::axis>(tile) % 3));
  };
  lines.reduce(Pair<float>{}, Plus{}, read, [&](auto edge, const auto& totals) {
    const auto [plain, weighted] = unzip(totals);
    store(y, edge, plain + 2 * weighted + 4 * lines.pick(x, load(place, edge), 100));
  });
}

template <class Config> __global__ void __launch_bounds__(Config::threads)
running_max(Input auto x, Output auto y, Output auto workspace) {
  Lines<Config>(x, workspace).scan(
      -infinity, Maximum{}, [&](auto tile) { return load(x, tile, -infinity); },
      [&](auto tile, const auto& maxima) { store(y, tile, maxima); });
}
"""


def scale(dims=-1, **changes):
    options = {"work": "map", "per_line": "top", "constants": {"shift": 0.5}} | changes
    return tiletune.LineKernel(SOURCE, "scale", dims=dims, **options)


def moments(dims=-1, **changes):
    options = {"work": "reduce", "per_line": ["place", "y"], "summary_size": 2} | changes
    return tiletune.LineKernel(SOURCE, "moments", dims=dims, **options)


def integers(*shape, seed=0):
    return (randn(*shape, seed=seed) * 4).round()


def check_scale(x, dims):
    weight, y = integers(*x.shape[1:], seed=1), torch.empty_like(x)
    largest = x.abs().amax(dims, keepdim=True)
    top = torch.empty_like(largest).squeeze(dims)
    scale(dims)(x, weight, y, top, gain=2)
    assert torch.equal(y, (x - largest) * weight * 2 + 0.5)
    assert torch.equal(top, largest.squeeze(dims))


def check_moments(x, dim):
    rows = x.movedim(dim, -1)
    length = rows.shape[-1]
    place = torch.randint(-1, length + 1, rows.shape[:-1], device=DEVICE)
    picked = rows.gather(-1, place.clamp(0, length - 1)[..., None])[..., 0]
    picked = picked.where((place >= 0) & (place < length), 100)
    y = torch.empty_like(picked)
    moments(dim)(x, place, y)
    weights = 1 + 2 * (torch.arange(length, device=DEVICE) % 3)
    assert torch.equal(y, (rows * weights).sum(-1) + 4 * picked)


def check_running_max(x, dim):
    y = torch.empty_like(x)
    tiletune.LineKernel(SOURCE, "running_max", work="scan", dims=dim)(x, y)
    assert torch.equal(y, x.cummax(dim).values)


CHECKS = [check_scale, check_moments, check_running_max]


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("seed", range(3))
def test_random_shapes_and_layouts(check, seed):
    torch.manual_seed(seed)
    pick = random.Random(seed)
    sizes = [pick.choice([1, 3, 8, 37]) for _ in range(3)]
    x = integers(*sizes).permute(pick.sample(range(3), 3))
    check(x, pick.randrange(-3, 3))


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize(("sizes", "dim"), [((2, 70001), 1), ((20000, 3), 0)])
def test_lines_that_several_blocks_share(check, sizes, dim):
    torch.manual_seed(0)
    check(integers(*sizes), dim)


def test_several_dimensions_make_one_line():
    check_scale(integers(4, 5, 6), (0, 2))


def test_it_is_tuned_copied_pickled_and_compiled_as_a_kernel_is(tuning):
    kernel = pickle.loads(pickle.dumps(copy.deepcopy(moments())))
    x, y = torch.ones(3, 6, device=DEVICE), torch.empty(3, device=DEVICE)
    place = torch.zeros(3, dtype=torch.int64, device=DEVICE)
    kernel(x, y=y, place=place)
    assert (y == 22).all()
    assert tuning()["tuned"] == 1
    assert all(one["registers"] > 0 for one in kernel.compile(x, place, y))


def test_another_constant_is_another_kernel(tuning):
    x, top = torch.zeros(1, device=DEVICE), torch.zeros((), device=DEVICE)
    for shift in (1, 2):
        y = torch.empty_like(x)
        scale(constants={"shift": shift})(x, x, y, top, 1)
        assert y.item() == shift
    assert tuning()["tuned"] == 2


def test_an_empty_tensor_is_left_alone_unless_a_line_needs_a_result():
    moments()(integers(0, 5), integers(0).long(), integers(0))
    with pytest.raises(tiletune.Error, match="are empty, and so have no result"):
        moments()(integers(5, 0), integers(5).long(), integers(5))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: moments(work="map"), "the member of Lines that its 'work' names"),
        (lambda: moments(work="sum"), "must be one of: reduce, map, scan"),
        (lambda: moments(summary_size=1), "raise 'summary_size'"),
        (lambda: moments(summary_size=0), "must be from 1 to 16"),
        (lambda: moments(per_line="place"), r"argument 2 has sizes \[3\].*listed in per_line"),
        (lambda: moments(per_line="z"), "per_line names z"),
        (lambda: moments(per_line="x"), "per_line names argument 0"),
        (lambda: moments(0), r"an element for each line must have \[6\]"),
        (lambda: moments(2), "dim is 2"),
        (lambda: moments((1, -1)), "names dimension 1 twice"),
        (lambda: moments(constants={"rows": 3}), "rows is a member of Config that the plans set"),
        (lambda: tiletune.LineKernel(SOURCE, "other", work="map"), "Output auto workspace"),
    ],
)
def test_a_mistake_is_named(make, message):
    with pytest.raises(tiletune.Error, match=message):
        make()(integers(3, 6), integers(3).int(), integers(3))


def mapping(summary="sum<Config::axis>(values)", written="values", identity="0.0f"):
    source = f"""#include <tiletune/lines.cuh>
      using namespace tiletune;
      template <class Config>
      __global__ void own(Input auto x, Input auto starts, Output auto y, Output auto workspace) {{
        Lines<Config> lines(x, workspace);
        lines.map({identity}, Plus{{}}, [&](auto tile) {{ return load(x, tile); }},
                  [](auto, auto values) {{ return {summary}; }},
                  [&](auto tile, auto values, auto) {{ store(y, tile, {written}); }});
      }}"""
    return tiletune.LineKernel(source, "own", work="map", per_line="starts")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"summary": "sum(values)"}, "a value for each line; reduce with sum<Config::axis>"),
        ({"summary": "sum<1>(values)"}, "a value for each line; reduce with sum<Config::axis>"),
        ({"identity": "0"}, "the identity must have the summaries' type"),
        ({"written": "RandomNumbers(1).uniform(x, tile)"}, "would depend on the layout"),
    ],
)
def test_what_would_be_right_for_some_shapes_only_is_refused(mistake, message):
    x = integers(40, 8).T
    with pytest.raises(tiletune.Error, match=message):
        mapping(**mistake)(x, integers(8).long(), torch.empty_like(x))


def test_random_numbers_from_each_lines_start_depend_on_no_layout():
    places = "load(starts, lines.edge()) + coordinates<Config::axis>(tile)"
    kernel = mapping(written=f"RandomNumbers(0).uniform({places})")
    starts = torch.randint(2**62, [3, 5], device=DEVICE)
    results = [integers(3, 5, 41), integers(41, 5, 3).permute(2, 1, 0)]
    for y in results:
        kernel(y.clone(), starts, y)
    assert torch.equal(*results)
    assert len(results[0].unique()) > 600

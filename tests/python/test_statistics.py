"""Edge cases of the operators of order, spread and counts, and of the copies."""

import builtins
import math

import pytest
import torch

import tiletune
from support import DEVICE, assert_identical, needs_gpu, randn, tensor


def test_a_median_is_the_lower_of_two_and_nan_wins():
    values, indices = tiletune.median(tensor([[4, 1, 3, 2], [1, math.nan, 2, 3]]), 1)
    assert_identical(values, tensor([2, math.nan]))
    assert indices.tolist() == [3, 1]


@pytest.mark.parametrize("dtype", [torch.float32, torch.int16])
def test_the_median_of_long_lines_with_many_ties(dtype):
    x = (randn(3, 20001) * 30).round().to(dtype)
    values, indices = tiletune.median(x, -1, keepdim=True)
    assert torch.equal(values, x.median(-1, keepdim=True).values)
    assert torch.equal(x.gather(-1, indices), values)
    assert tiletune.median(x) == x.median()


def test_halves_are_rounded_to_even():
    assert_identical(tiletune.round(tensor([0.5, 1.5, 2.5, -0.5])), tensor([0, 2, 2, -0.0]))


def test_a_variance_beside_a_large_mean():
    x = randn(3, 5000) + 1e4
    torch.testing.assert_close(tiletune.var(x, 1), x.double().var(1).float(), rtol=1e-4, atol=0)


def test_select_copy_counts_from_either_end_and_copies():
    x = randn(3, 4, 5)
    for dim, index in ((0, 2), (-1, -5), (1, 0)):
        got = tiletune.select_copy(x, dim, index)
        assert torch.equal(got, x.select(dim, index))
        assert got.untyped_storage().data_ptr() != x.untyped_storage().data_ptr()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: tiletune.bincount(tensor([1, -1], torch.int64)), "negative"),
        (lambda x: tiletune.quantile(x, 1.5), "q is 1.5, and must be from 0 to 1"),
        (lambda x: tiletune.select_copy(x, 0, 3), "index is 3"),
        (lambda x: tiletune.rot90(x, 1, [0, 0]), "dims"),
        (lambda x: tiletune.diag(x[None]), "diag: input has"),
        (lambda x: tiletune.max(x[:, :0], 1), "max: "),
    ],
)
def test_a_bad_argument_is_named(call, message):
    with pytest.raises(tiletune.Error, match=message):
        call(randn(3, 4))


def test_the_median_of_a_sorted_line_has_its_first_index():
    x = torch.zeros(2, 65537, device=DEVICE)
    x[0, 0], x[1, 5], x[1, 9] = -1, math.nan, math.nan
    assert tiletune.median(x, 1).indices.tolist() == [1, 5]


@needs_gpu
def test_a_quantile_of_more_elements_than_float32_counts():
    x = torch.zeros(2**24 + 4, device=DEVICE)
    x[7] = 5
    assert tiletune.quantile(x, 1.0) == 5
    x[3] = math.nan
    assert tiletune.quantile(x[:-2], 0.5).isnan()


@pytest.mark.parametrize("q", [1.1, -0.1, math.nan])
def test_a_tensor_of_fractions_is_checked(q):
    with pytest.raises(tiletune.Error, match="holds -1"):
        tiletune.quantile(randn(4), tensor([q]), interpolation="nearest")
        tiletune.synchronize()


def test_importing_everything_leaves_pythons_own_functions():
    names = {}
    exec("from tiletune import *", names)
    assert names.keys() & {*dir(builtins)} == {"abs", "pow", "sum"}  # The first release had these.

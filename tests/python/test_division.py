"""Proof that precision="high" is correctly rounded, and of the bound on precision="fast"."""

import pytest
import torch

import tiletune
from support import DEVICE, ON_GPU, needs_gpu


def differing(got, expected):
    bits = {2: torch.int16, 4: torch.int32}[got.element_size()]
    return (
        ((got.view(bits) != expected.view(bits)) & ~(got.isnan() & expected.isnan())).sum().item()
    )


def rounded_once(exact, dtype):
    """From float64. PyTorch's own conversion to 16 bits rounds twice, by way of float32."""
    single = exact.float()
    if dtype == torch.float32:
        return single
    # Rounding to odd first makes the second rounding the only one that counts.
    inexact = single.isfinite() & (single.double() != exact)
    bits = single.view(torch.int32) - (inexact & (single.double().abs() > exact.abs())).int()
    return (bits | inexact.int()).view(torch.float32).to(dtype)


def random_floats(count, seed):
    """From every bit pattern, so from the whole range of exponents, subnormals and NaN included."""
    generator = torch.Generator(DEVICE).manual_seed(seed)
    return (
        torch.randint(-(2**31), 2**31, (count,), generator=generator, device=DEVICE)
        .int()
        .view(torch.float32)
    )


@needs_gpu
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_all_pairs_of_16_bit_floats(dtype):
    every = torch.arange(-(2**15), 2**15, device="cuda").short().view(dtype)
    for dividends in every[:, None].split(1024):
        assert (
            differing(
                tiletune.div(dividends, every),
                rounded_once(dividends.double() / every.double(), dtype),
            )
            == 0
        )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_with_a_number_on_either_side(dtype):
    x = random_floats(2**18 if ON_GPU else 2**11, 1).view(dtype)
    numbers = random_floats(400 if ON_GPU else 8, 2)
    for number in [
        *numbers.tolist(),
        *(numbers.frexp().mantissa * 4).tolist(),
        0.0,
        -0.0,
        3.0,
        1e-45,
        float("inf"),
    ]:
        wide = torch.tensor([number], device=DEVICE).double()
        assert differing(tiletune.div(x, number), rounded_once(x.double() / wide, dtype)) == 0
        assert differing(tiletune.div(number, x), rounded_once(wide / x.double(), dtype)) == 0


def test_some_pairs_of_float16():
    a, b = (random_floats(2**16, seed).view(torch.float16) for seed in (1, 2))
    assert differing(tiletune.div(a, b), rounded_once(a.double() / b.double(), torch.float16)) == 0


def float32_pairs():
    """A billion on a GPU."""
    for seed in range(16 if ON_GPU else 1):
        yield (
            random_floats(2**26 if ON_GPU else 2**16, 2 * seed),
            random_floats(2**26 if ON_GPU else 2**16, 2 * seed + 1),
        )


def test_float32_pairs():
    for a, b in float32_pairs():
        assert differing(tiletune.div(a, b), (a.double() / b.double()).float()) == 0


def test_fast_keeps_its_bound():
    """The reciprocal's one unit is up to two of the quotient's, and rounding adds a half."""
    worst = 0
    for a, b in float32_pairs():
        exact = a.double() / b.double()
        unit = torch.ldexp(torch.ones_like(exact), exact.frexp().exponent.clamp(min=-125) - 24)
        covered = (b.abs() >= 2.0**-126) & (b.abs() <= 2.0**126) & (exact.abs() < 2.0**127)
        errors = (tiletune.div(a, b, precision="fast") - exact).abs() / unit
        worst = max(worst, errors[covered].max().item())
    print(f"the worst error is {worst:.3f} units in the last place")
    assert 0.5 < worst <= 2.5

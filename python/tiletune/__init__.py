"""CUDA kernels that tune themselves on first use."""

from tiletune import _functions, _load
from tiletune._any_kernel import for_each_candidate
from tiletune._attention import scaled_dot_product_attention
from tiletune._channel_norms import batch_norm, instance_norm
from tiletune._convolution import conv1d, conv2d
from tiletune._dropout import alpha_dropout, dropout
from tiletune._elementwise import add, clamp, copy_, div, gelu, masked_add, sub, to
from tiletune._elementwise import round as round
from tiletune._enable import disable, enable, replacements
from tiletune._functions import *  # noqa: F403 (the build writes it, from the operators' records)
from tiletune._fuse import fuse
from tiletune._indexing import scatter_add_
from tiletune._joining import cat, stack
from tiletune._kernel import Kernel, ceil_div, next_power_of_two
from tiletune._line_kernel import LineKernel
from tiletune._loss import cross_entropy, linear_cross_entropy, multilabel_margin_loss, nll_loss
from tiletune._matmul import addmv, bmm, matmul, mm
from tiletune._native import Error, Problem
from tiletune._native import version as __version__
from tiletune._pooling import fractional_max_pool2d, fractional_max_pool3d
from tiletune._regular_pools import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_avg_pool3d,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    adaptive_max_pool3d,
    max_pool1d,
    max_pool2d,
    max_pool3d,
)
from tiletune._rotary import rotary
from tiletune._runtime import configure, prepare, settings, stats, synchronize, wait_for_tuning
from tiletune._statistics import bincount, median, quantile, std, var
from tiletune._statistics import max as max
from tiletune._statistics import min as min

if _load.HAS_TORCH:
    from tiletune._torch import custom_operators as _custom_operators

    _custom_operators.register()

# `max`, `min` and `round` are public too, but `import *` must leave Python's own alone.
__all__ = [
    "Error",
    "Kernel",
    "LineKernel",
    "Problem",
    "__version__",
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "add",
    "addmv",
    "alpha_dropout",
    "batch_norm",
    "bincount",
    "bmm",
    "cat",
    "ceil_div",
    "clamp",
    "configure",
    "conv1d",
    "conv2d",
    "copy_",
    "cross_entropy",
    "disable",
    "div",
    "dropout",
    "enable",
    "for_each_candidate",
    "fractional_max_pool2d",
    "fractional_max_pool3d",
    "fuse",
    "gelu",
    "instance_norm",
    "linear_cross_entropy",
    "masked_add",
    "matmul",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "median",
    "mm",
    "multilabel_margin_loss",
    "next_power_of_two",
    "nll_loss",
    "prepare",
    "quantile",
    "replacements",
    "rotary",
    "scaled_dot_product_attention",
    "scatter_add_",
    "settings",
    "stack",
    "stats",
    "std",
    "sub",
    "synchronize",
    "to",
    "var",
    "wait_for_tuning",
]
__all__ += _functions.__all__

"""CUDA kernels that tune themselves on first use."""

from tiletune import _functions, _load
from tiletune._any_kernel import for_each_candidate
from tiletune._attention import scaled_dot_product_attention
from tiletune._dropout import alpha_dropout, dropout
from tiletune._elementwise import add, clamp, copy_, div, gelu, masked_add, sub, to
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
from tiletune._rotary import rotary
from tiletune._runtime import configure, prepare, settings, stats, synchronize, wait_for_tuning

if _load.HAS_TORCH:
    from tiletune._torch import custom_operators

    custom_operators.register()

__all__ = [
    "Error",
    "Kernel",
    "LineKernel",
    "Problem",
    "__version__",
    "add",
    "addmv",
    "bmm",
    "cat",
    "cross_entropy",
    "linear_cross_entropy",
    "mm",
    "nll_loss",
    "rotary",
    "stack",
    "alpha_dropout",
    "ceil_div",
    "clamp",
    "configure",
    "copy_",
    "disable",
    "div",
    "dropout",
    "enable",
    "for_each_candidate",
    "fractional_max_pool2d",
    "fractional_max_pool3d",
    "fuse",
    "gelu",
    "masked_add",
    "matmul",
    "multilabel_margin_loss",
    "next_power_of_two",
    "prepare",
    "replacements",
    "scaled_dot_product_attention",
    "scatter_add_",
    "settings",
    "stats",
    "sub",
    "synchronize",
    "to",
    "wait_for_tuning",
]
__all__ += _functions.__all__

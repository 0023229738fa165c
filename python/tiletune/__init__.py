"""CUDA kernels that tune themselves on first use."""

from tiletune._elementwise import abs, add, ceil, clamp, copy_, cos, div, eq, erf, exp, floor, frac, ge, gelu, gt, isnan, le, log, lt, masked_add, maximum, minimum, mul, ne, neg, pow, relu, rsqrt, sigmoid, silu, sin, sqrt, sub, tanh, to, trunc, where
from tiletune._fuse import fuse
from tiletune._kernel import Kernel, ceil_div, next_power_of_two
from tiletune._native import Error, Problem
from tiletune._native import version as __version__
from tiletune._runtime import configure, prepare, settings, stats, synchronize
from tiletune._softmax import softmax

__all__ = ['Error', 'Kernel', 'Problem', '__version__', 'abs', 'add', 'ceil', 'ceil_div', 'clamp', 'configure', 'copy_', 'cos', 'div', 'eq', 'erf', 'exp', 'floor', 'frac', 'fuse', 'ge', 'gelu', 'gt', 'isnan', 'le', 'log', 'lt', 'masked_add', 'maximum', 'minimum', 'mul', 'ne', 'neg', 'next_power_of_two', 'pow', 'prepare', 'relu', 'rsqrt', 'settings', 'sigmoid', 'silu', 'sin', 'softmax', 'sqrt', 'stats', 'sub', 'synchronize', 'tanh', 'to', 'trunc', 'where']

"""Loads the native module, after PyTorch if that is installed, so that the two share one NVRTC."""

from collections.abc import Callable
from importlib.util import find_spec

HAS_TORCH = find_spec("torch") is not None
if HAS_TORCH:
    import torch

try:
    from tiletune import _native as native
except ImportError as error:
    if "libnvrtc" not in str(error):
        raise
    raise ImportError(
        "tiletune needs the NVRTC and CUPTI of CUDA 13, also beside a PyTorch built for CUDA 12: "
        "pip install 'nvidia-cuda-nvrtc>=13,<14' 'nvidia-cuda-cupti>=13,<14'"
    ) from error

is_compiling: Callable[[], bool] = bool
"""Whether torch.compile is reading this code and not running it."""

if HAS_TORCH:
    if isinstance(getattr(torch.Tensor, "__dlpack_c_exchange_api__", 0), int):
        raise ImportError(f"tiletune needs PyTorch 2.10 or later, not {torch.__version__}")
    native.attach_torch(torch)
    is_compiling = torch.compiler.is_dynamo_compiling

__all__ = ["HAS_TORCH", "is_compiling", "native"]

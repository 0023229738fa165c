"""What the rules have in common. docs/compile.md gives the measurements behind them."""

from dataclasses import dataclass

import torch
from torch import Tensor

from tiletune._backend.nodes import hint
from tiletune._load import native

# With fewer elements, a kernel cannot gain as much as our call costs the host.
LEAST_ELEMENTS = 1 << 21


@dataclass(frozen=True)
class Policy:
    force: bool
    """Whether to take every region that we can run, faster or not."""
    may_draw: bool
    """Whether dropout may have other masks than PyTorch's."""
    layouts_may_change: bool
    """Whether Inductor may turn the images around a convolution to channels-last."""


def our_device_type() -> str:
    return "cpu" if native.settings().device == "emulator" else "cuda"


def is_on_our_device(x: Tensor) -> bool:
    return x.device.type == our_device_type()


def is_large(x: Tensor, least: int = LEAST_ELEMENTS) -> bool:
    return bool(hint(x.numel()) >= least)


def suits_tensor_cores(x: Tensor) -> bool:
    """Our products are level with NVIDIA's libraries for 16-bit floats on Hopper."""
    is_hopper = not x.is_cuda or torch.cuda.get_device_capability(x.device)[0] == 9
    return is_hopper and x.dtype in (torch.float16, torch.bfloat16)

"""Checks and times one case."""

from collections.abc import Collection
from typing import Any

import torch

from compare import attention, cases, floor, timing
from compare.check import check


class Measurement:
    """In two steps: the profiler slows every later launch, so host times come first."""

    def __init__(self, case: cases.Case, peers: Collection[str]) -> None:
        self.result: dict[str, Any] = {"name": case["name"], "status": "missing"}
        self._case = case
        self._peers = peers
        self._functions: dict[str, cases.Function] = {}

    def _inputs(self) -> list[torch.Tensor]:
        torch.manual_seed(0)
        return [cases.make_input(spec, "cuda") for spec in self._case["inputs"]]

    def check_and_time_the_host(self) -> None:
        if (ours := cases.ours(self._case)) is None:
            return
        theirs = cases.theirs(self._case)
        inputs = self._inputs()
        first_calls = {"tiletune": timing.seconds_of(self._call(ours, inputs))}
        check(self._case, ours, inputs)
        results = cases.as_tuple(self._call(ours, inputs)())

        self._functions["tiletune"] = ours
        if attention.is_swept(self._case):
            self._functions |= attention.backends(self._case)
        elif "eager" in self._peers:
            self._functions["eager"] = theirs
        # torch.compile leaves attention to the same kernels as eager.
        is_compiled = not cases.is_backward(self._case) and self._case["op"] != attention.OP
        if "compile" in self._peers and is_compiled:
            # A function of its own, or the cases would share one list of compiled variants.
            wrapper = lambda *tensors: theirs(*tensors)  # noqa: E731
            wrapper.__code__ = wrapper.__code__.replace(co_name=self._case["name"])
            mode = None if cases.trains(self._case) else "max-autotune-no-cudagraphs"
            self._functions["compile"] = torch.compile(wrapper, mode=mode, dynamic=False)
            first_calls["compile"] = timing.seconds_of(
                self._call(self._functions["compile"], inputs)
            )

        # The loss stops reading a row of its target at the first -1.
        read = inputs[:1] if self._case["op"] == "multilabel_margin_loss" else inputs
        bytes_read = sum(x.untyped_storage().nbytes() for x in read)
        if cases.trains(self._case):
            # Both passes read the inputs, and the second reads a gradient for each result.
            count = sum(x.requires_grad for x in cases.leaves_of(self._case, inputs))
            bytes_read = 2 * bytes_read + sum(y.nbytes for y in results[:-count])
        self.result |= {
            "status": "ok",
            "backward": cases.is_backward(self._case),
            "bytes_read": bytes_read,
            "bytes_written": sum(x.nbytes for x in results),
            "first_call_s": first_calls,
            "host_us": timing.host_microseconds(
                self._calls(inputs), bursts=101 if max(x.numel() for x in inputs) < 1e5 else 5
            ),
        }

    def time_the_device(self) -> None:
        if self.result["status"] != "ok":
            return
        calls = self._calls(self._inputs())
        if "floor" in self._peers and not cases.is_backward(self._case):
            buffers = (
                floor.buffer(self.result["bytes_read"]),
                floor.buffer(self.result["bytes_written"]),
            )
            calls |= {
                f"floor {i}": call for i, call in enumerate(floor.streaming_kernels(*buffers))
            }
        times = timing.device_microseconds(calls)
        floors = [times.pop(name) for name in calls if name.startswith("floor")]
        self.result["device_us"] = times | ({"floor": min(floors)} if floors else {})

    def _calls(self, inputs: list[torch.Tensor]) -> dict[str, timing.Call]:
        return {name: self._call(function, inputs) for name, function in self._functions.items()}

    def _call(self, function: cases.Function, inputs: list[torch.Tensor]) -> timing.Call:
        return cases.call_of(self._case, function, inputs)

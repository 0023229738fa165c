"""Checks and times one case."""

from collections.abc import Collection
from functools import partial
from typing import Any

import torch

from compare import cases, floor, timing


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
        first_calls = {"tiletune": timing.first_call_seconds(partial(ours, *inputs))}
        got = ours(*inputs)
        expected = theirs(*(x.double() if x.is_floating_point() else x for x in inputs))
        torch.testing.assert_close(got, expected.to(got.dtype), equal_nan=True)

        self._functions["tiletune"] = ours
        if "eager" in self._peers:
            self._functions["eager"] = theirs
        if "compile" in self._peers:
            # A function of its own, or the cases would share one list of compiled variants.
            wrapper = lambda *tensors: theirs(*tensors)  # noqa: E731
            wrapper.__code__ = wrapper.__code__.replace(co_name=self._case["name"])
            self._functions["compile"] = torch.compile(
                wrapper, mode="max-autotune-no-cudagraphs", dynamic=False
            )
            first_calls["compile"] = timing.first_call_seconds(
                partial(self._functions["compile"], *inputs)
            )

        self.result |= {
            "status": "ok",
            "bytes_read": sum(x.untyped_storage().nbytes() for x in inputs),
            "bytes_written": got.nbytes,
            "first_call_s": first_calls,
            "host_us": timing.host_microseconds(
                self._calls(inputs), bursts=101 if got.numel() < 1e5 else 5
            ),
        }

    def time_the_device(self) -> None:
        if self.result["status"] != "ok":
            return
        calls = self._calls(self._inputs())
        if "floor" in self._peers:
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
        return {name: partial(function, *inputs) for name, function in self._functions.items()}

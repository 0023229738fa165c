"""Estimates how much of the host's time the program waits for."""

import math
import time

import torch

# The host's time is hidden while the GPU has at least this much work queued.
_LEAD_SECONDS = 3e-4
_WEIGHT_OF_A_SAMPLE = 0.1

# A program runs at the host's pace if the GPU waits at so many samples in a row, for this long.
_HOST_BOUND_SAMPLES, _HOST_BOUND_SECONDS = 6, 0.15


class Exposure:
    """It puts an event into the stream, and looks a moment later whether that has passed."""

    def __init__(self) -> None:
        self.share = 1.0
        self.start_over()
        self._event: torch.cuda.Event | None = None
        self._look_at = 0.0

    def start_over(self) -> None:
        """Forgets the samples on which `is_host_bound` rests."""
        self._idle_samples, self._idle_since = 0, math.inf

    def is_host_bound(self) -> bool:
        is_long = time.monotonic() - self._idle_since >= _HOST_BOUND_SECONDS
        return is_long and self._idle_samples >= _HOST_BOUND_SAMPLES

    def sample(self, device: torch.device) -> bool:
        """Returns whether a sample is under way, which the next call should go on with."""
        if self._event is None:
            self._event = torch.cuda.Event()
            self._event.record(torch.cuda.current_stream(device))
            self._look_at = time.monotonic() + _LEAD_SECONDS
        elif time.monotonic() >= self._look_at:
            is_idle = self._event.query()
            self.share += _WEIGHT_OF_A_SAMPLE * (is_idle - self.share)
            self._idle_samples += 1
            self._idle_since = min(self._idle_since, time.monotonic())
            if not is_idle:
                self.start_over()
            self._event = None
        return self._event is not None

"""A long run of training steps on changing shapes, under `enable` and with searches beside it."""

import copy
import os
import random
import time
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

import tiletune
from support import enabled, needs_gpu, taken_over

SECONDS = 40
WIDTH, CLASSES = 256, 1001


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def loss_and_gradient(model, tokens, gelu):
    model.zero_grad()
    embed, norm, mix, head = model
    x = embed(tokens)
    x = x + gelu(mix(norm(x))).softmax(0)
    loss = functional.cross_entropy(head(x), tokens)
    loss.backward()
    return loss.detach().double(), norm.weight.grad.double()


@needs_gpu
def test_results_stay_right_and_memory_levels_off(tuning, capfd):
    tiletune.configure(mode="background", max_candidates=4)
    torch.manual_seed(0)
    layers = nn.Embedding(CLASSES, WIDTH), nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH)
    model = nn.ModuleList([*layers, nn.Linear(WIDTH, CLASSES)])
    exact, model = copy.deepcopy(model).double(), model.cuda()
    shapes, peaks, ours = random.Random(0), [], set()
    with enabled(force=False):
        for _ in range(2):
            end = time.monotonic() + SECONDS / 2
            while time.monotonic() < end:
                # Most lengths recur, and one in eight is likely to be new.
                for step in range(200):
                    length = 8192 - shapes.randrange(256 if step % 8 == 0 else 2)
                    tokens = torch.randint(CLASSES, (length,), device="cuda")
                    got = loss_and_gradient(model, tokens, tiletune.gelu)
                expected = loss_and_gradient(exact, tokens.cpu(), functional.gelu)
                for one, other in zip(got, expected, strict=True):
                    assert (one.cpu() - other).norm() <= 1e-3 * other.norm()
                ours |= taken_over()
                tiletune.wait_for_tuning(1)
            peaks.append((resident_bytes(), torch.cuda.memory_allocated()))
    (host, device), (later_host, later_device) = peaks
    assert later_host < host + (128 << 20) and later_device < device + (1 << 20)
    assert ours and tuning()["tuned"] > 0
    assert "tiletune" not in capfd.readouterr().err

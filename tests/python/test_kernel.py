import ctypes
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
import torch

import tiletune
from support import DEVICE, ON_GPU, environment, randn, run_python
from tiletune import _foreign

SAXPY = """
template <class Config>
__global__ void saxpy(float a, const float* x, float* y, long long n) {
  const int i = blockIdx.x * Config::threads + threadIdx.x;
  if (i < n) y[i] += a * x[i];
}"""


def saxpy(**changes):
    arguments = {
        "space": {"threads": [64, 128]},
        "inout": 2,
        "grid": lambda c, p: tiletune.ceil_div(p.numel(1), c["threads"]),
    }
    return tiletune.Kernel(SAXPY, "saxpy", **arguments | changes)


def test_is_tuned_applied_once_and_then_runs_no_rule(tuning):
    calls = []
    kernel = saxpy(valid=lambda c, p: calls.append(c) or True)
    x, y = randn(100), torch.zeros(100, device=DEVICE)
    kernel(2.0, x, y, 100)
    assert tuning() == {"compiled": 2, "timed": 2, "tuned": 1, "reused": 0}
    calls.clear()
    kernel(np.float32(0.5), x, y, np.int32(100))
    assert not calls
    torch.testing.assert_close(y, 2.5 * x)
    assert y._version == 2


def test_macros_constants_keyed_values_and_scratch(tuning):
    kernel = tiletune.Kernel(
        """
        __constant__ int offset;
        extern "C" __global__ void count(int* y, int step, int* counter) {
          atomicAdd(counter, STEP);
          __syncthreads();
          *y = *counter + offset;
        }""",
        "count",
        macros=True,
        out=0,
        keyed=1,
        constant_memory={"offset": 2},
        grid=lambda c, p: (1, 1),
        block=lambda c, p: 32,
        constants=lambda c, p: {"STEP": p.value(1)},
        scratch=lambda c, p: [(torch.int32, 1)],
    )
    y = torch.zeros(1, dtype=torch.int32, device=DEVICE)
    for step in (2, 3, 2):
        kernel(y, step, torch.full_like(y, 1000))
        assert y.item() == 1000 + 32 * step
    assert tuning()["tuned"] == 2


def test_mistakes_are_named():
    x = randn(8)
    with pytest.raises(
        tiletune.Error, match="is a pointer to float32, and is given a float64 tensor"
    ):
        saxpy()(1, x.double(), x, 8)
    with pytest.raises(tiletune.Error, match="argument 0 must be a tensor"):
        saxpy(inout=0)(1, x, x, 8)
    with pytest.raises(tiletune.Error, match="grid is 0.5, and must be integers"):
        saxpy(grid=lambda c, p: 0.5)(1, x, x, 8)
    with pytest.raises(KeyError, match="thread"):
        saxpy(grid=lambda c, p: c["thread"])(1, x, x, 8)
    with pytest.raises(tiletune.Error, match="no backward pass"):
        saxpy()(1, randn(8, requires_grad=True), x, 8)


def test_works_inside_torch_compile():
    kernel = saxpy()

    @torch.compile(fullgraph=True, backend="inductor" if ON_GPU else "aot_eager")
    def function(x):
        y = x + 1
        kernel(2.0, x, y, x.numel())
        return y * 2

    x = randn(100)
    torch.testing.assert_close(function(x), (3 * x + 1) * 2)


def test_prepare_tunes_without_running(tuning):
    x = randn(100)
    y = x.clone()
    tiletune.prepare(saxpy(), 2, x, y, 100)
    assert tuning()["tuned"] == 1
    assert torch.equal(x, y)


def test_tuning_releases_the_gil(tuning):
    kernel, x = saxpy(), randn(100)
    thread = threading.Thread(target=kernel, args=(1, x, x.clone(), 100))
    start = time.monotonic()
    thread.start()
    longest_gap, last = 0, start
    while thread.is_alive():
        time.sleep(0.001)
        longest_gap, last = max(longest_gap, time.monotonic() - last), time.monotonic()
    assert tuning()["tuned"] == 1
    assert longest_gap < (last - start) / 2


def test_ctrl_c_stops_tuning(tuning):
    code = """
import torch, tiletune, signal
from support import DEVICE
signal.signal(signal.SIGINT, signal.default_int_handler)
tiletune.configure(log="trials")
slow = tiletune.Kernel(
    'extern "C" __global__ void slow(int* y) {'
    '  for (auto t = clock64(); clock64() - t < 100000000000;) {} }',
    "slow", macros=True, out=0, grid=lambda c, p: 1, block=lambda c, p: 1)
x = torch.ones(1, dtype=torch.int32, device=DEVICE)
try:
    slow(x)
except KeyboardInterrupt:
    tiletune.configure(log="off", max_candidates=1)
    print("interrupted, and then", tiletune.add(x, x).item())
"""
    with subprocess.Popen(
        [sys.executable, "-c", code],
        env=environment(),
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as child:
        assert any("ready for trials" in line for line in child.stderr)
        child.send_signal(signal.SIGINT)
        assert child.communicate(timeout=30)[0] == "interrupted, and then 2\n"


@pytest.mark.skipif(ON_GPU, reason="there, CuPy itself is tested")
def test_negative_strides_as_cupy_exports_them(monkeypatch, tuning):
    pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    export = _foreign.Library.export

    def export_unsigned(library, arrays):
        capsules = export(library, arrays)
        for array, capsule in zip(arrays, capsules, strict=True):
            strides = ctypes.c_void_p.from_address(pointer_in(capsule, b"dltensor_versioned") + 64)
            ctypes.c_int64.from_address(strides.value).value = array.strides[0] % 2**64 // 4
        return capsules

    monkeypatch.setattr(_foreign.Library, "export", export_unsigned)
    x = torch.arange(64.0).numpy()[::-1]
    assert (tiletune.neg(x) == -x).all()
    assert tuning()["tuned"] == 1


def test_without_pytorch_numpy_arrays_work_on_the_emulator():
    output = run_python(f"""
        import sys; sys.modules["torch"] = None
        import numpy as np, tiletune
        tiletune.configure(device="emulator", mode="default")
        x = np.arange(6, dtype=np.float32).reshape(2, 3)
        y = tiletune.add(x.T[::-1], np.float32(1))
        kernel = tiletune.Kernel({SAXPY!r}, "saxpy", space={{"threads": [32]}},
                                 inout=2, grid=lambda c, p: 1)
        kernel(1, x, x, 6)
        print(type(y).__name__, y.tolist(), y.flags.f_contiguous, x.sum(),
              tiletune.softmax(0 * x[:, :2].copy(), -1).tolist())
    """)
    assert (
        output
        == "ndarray [[3.0, 6.0], [2.0, 5.0], [1.0, 4.0]] True 30.0 [[0.5, 0.5], [0.5, 0.5]]\n"
    )

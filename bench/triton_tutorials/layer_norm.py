import torch
import triton
import triton.language as tl
from triton.language import constexpr as fixed

from triton_tutorials.configs import configs

WARPS = [2, 4, 8, 16, 32]
BACKWARD = configs(
    lambda c: c["ROWS"] == 1 or c["num_warps"] >= 8,
    PER_SM=[1, 2, 4, 8],
    ROWS=[1, 4],
    DEEP=[1, 3],
    num_warps=[2, 4, 8, 16],
)


@triton.autotune(configs(num_warps=WARPS), key=["n"])
@triton.jit
def forward(x, weight, bias, y, mean, rstd, n, COLS: tl.constexpr):
    row, col = tl.program_id(0), tl.arange(0, COLS)
    values = tl.load(x + row * n + col, col < n, 0).to(tl.float32)
    centre = tl.sum(values) / n
    centred = tl.where(col < n, values - centre, 0.0)
    scale = tl.rsqrt(tl.sum(centred * centred) / n + 1e-5)
    result = centred * scale * tl.load(weight + col, col < n) + tl.load(bias + col, col < n)
    tl.store(y + row * n + col, result, col < n)
    tl.store(mean + row, centre)
    tl.store(rstd + row, scale)


@triton.autotune(BACKWARD, ["n"], reset_to_zero=["dw", "db"])
@triton.jit
def backward(x, w, mean, rstd, dy, dx, dw, db, m, n, COLS: fixed, ROWS: fixed, DEEP: fixed, PER_SM):
    col, down = tl.arange(0, COLS)[None, :], tl.arange(0, ROWS)[:, None]
    weights = tl.load(w + col, col < n, 0).to(tl.float32)
    own_dw, own_db = tl.zeros((ROWS, COLS), tl.float32), tl.zeros((ROWS, COLS), tl.float32)
    for top in tl.range(tl.program_id(0) * ROWS, m, tl.num_programs(0) * ROWS, num_stages=DEEP):
        row, at, inside = top + down, (top + down) * n + col, (top + down < m) & (col < n)
        centre, scale = tl.load(mean + row, row < m, 0), tl.load(rstd + row, row < m, 0)
        normal = (tl.load(x + at, inside, 0).to(tl.float32) - centre) * scale
        grad = tl.load(dy + at, inside, 0).to(tl.float32)
        drift, stretch = tl.sum(grad * weights, 1, True), tl.sum(grad * weights * normal, 1, True)
        tl.store(dx + at, (grad * weights - (drift + normal * stretch) * (1 / n)) * scale, inside)
        own_dw, own_db = own_dw + grad * normal, own_db + grad
    tl.atomic_add(dw + col, tl.sum(own_dw, 0, True), col < n, sem="relaxed")
    tl.atomic_add(db + col, tl.sum(own_db, 0, True), col < n, sem="relaxed")


class LayerNorm(torch.autograd.Function):
    @staticmethod
    def forward(context, x, weight, bias):
        (m, n), y = x.shape, torch.empty_like(x)
        mean, rstd = (x.new_empty(m, dtype=torch.float32) for _ in range(2))
        forward[(m,)](x, weight, bias, y, mean, rstd, n, COLS=triton.next_power_of_2(n))
        context.save_for_backward(x, weight, mean, rstd)
        return y

    @staticmethod
    def backward(context, dy):
        x, weight, mean, rstd = context.saved_tensors
        (m, n), dx = x.shape, torch.empty_like(x)
        sums = x.new_zeros(2, n, dtype=torch.float32)
        sms = torch.cuda.get_device_properties(x.device).multi_processor_count
        launch = backward[lambda c: (min(c["PER_SM"] * sms, m),)]
        launch(x, weight, mean, rstd, dy, dx, *sums, m, n, COLS=triton.next_power_of_2(n))
        return dx, *sums.to(weight.dtype)


layer_norm = LayerNorm.apply

"""How `enable` decides between PyTorch's kernel and ours, and when a hook is worth having."""

import math
import subprocess
import threading
import time
from contextlib import contextmanager
from unittest.mock import Mock

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import tiletune
from support import DEVICE, ROOT, enabled, environment, needs_gpu, randn, run_python
from tiletune._takeover import account, contest, exposure, hook, prospects, takeover

ROWS = randn(8, 1024)


@pytest.fixture
def clock(monkeypatch, tuning):
    """Scripts the contest: our side goes first, and the two take turns."""
    tiletune.configure(max_candidates=2)

    class Clock:
        ours, theirs = 20.0, 100.0
        has_run = True
        calls = 0

    @contextmanager
    def stopwatch(device, spin_cycles):
        microseconds = Clock.theirs if Clock.calls % 2 else Clock.ours
        Clock.calls += 1
        yield contest.Lap(lambda: microseconds if Clock.has_run else None)

    monkeypatch.setattr(contest, "stopwatch", stopwatch)
    with enabled(force=False):
        yield Clock
    tiletune.configure(max_candidates=0)


def softmax_row():
    (row,) = [row for row in tiletune.replacements() if row["operator"] == "aten::_softmax"]
    return row


def settle(call=lambda: ROWS.softmax(-1)):
    call()
    assert tiletune.wait_for_tuning(120)
    for _ in range(9):
        result = call()
    for thread in threading.enumerate():
        if thread.name == "tiletune":
            thread.join()
    return result


def test_pytorch_runs_until_ours_is_tuned_and_has_won(clock):
    clock.has_run = False
    ROWS.softmax(-1)
    assert softmax_row()["status"] == "being tuned"
    settle()
    assert (softmax_row()["status"], clock.calls) == ("being timed", 8)
    clock.has_run = True
    assert softmax_row() == {
        "operator": "aten::_softmax",
        "problem": "float32[8, 1024], -1, False",
        "calls": 11,
        "ours": True,
        "pytorch_us": 100,
        "tiletune_us": 20,
        "status": "faster",
    }
    assert str(tiletune.replacements()).splitlines() == [
        "Operator  Calls  PyTorch µs  tiletune µs   Gain  Runs on            Problem",
        "_softmax     11       100.0         20.0  5.00x  tiletune (faster)  "
        "float32[8, 1024], -1, False",
        "1 of 1 problems run on tiletune.",
    ]


@pytest.mark.parametrize(
    ("ours", "theirs", "wins", "timed"),
    [
        (20, 100, True, 4),
        (80, 100, True, 8),
        (4, 12, False, 4),
        (980, 1000, False, 8),
        (99, 30, False, 4),
    ],
)
def test_the_gain_must_pay_for_the_hand_over_and_be_beyond_noise(
    clock, monkeypatch, ours, theirs, wins, timed
):
    clock.ours, clock.theirs = ours, theirs
    settle()
    assert (softmax_row()["ours"], clock.calls) == (wins, timed)

    launches, launch = [], tiletune._native.try_launch
    monkeypatch.setattr(
        tiletune._native, "try_launch", lambda *x: launches.append(launch(*x)) or True
    )
    got = ROWS.softmax(-1)
    assert launches == [True] * wins
    tiletune.disable()
    torch.testing.assert_close(got, ROWS.softmax(-1))


def test_a_time_that_includes_the_hosts_is_not_counted_until_the_spin_is_long():
    race = contest.Contest("")
    for ours, microseconds in [(False, 1), (True, 1), (False, 90), (True, 9)] + [
        (False, 91),
        (True, 10),
    ]:
        race.add(ours, contest.Lap(lambda microseconds=microseconds: microseconds, was_late=True))
    assert race.outcome() == (90, 9)


@needs_gpu
@pytest.mark.parametrize(("cycles", "is_late"), [(1, True), (500_000_000, False)])
def test_the_stopwatch_notices_a_slow_host(cycles, is_late):
    torch.cuda.synchronize()
    with contest.stopwatch(ROWS.device, cycles) as lap:
        time.sleep(0.1 if is_late else 0)
    assert lap.was_late == is_late


def test_a_call_in_place_is_computed_once_throughout(clock):
    total = torch.zeros(8, 1024, device=DEVICE)
    index = torch.arange(8, device=DEVICE).flip(0)
    settle(lambda: total.index_add_(0, index, ROWS))
    assert tiletune.replacements()[0]["ours"]
    torch.testing.assert_close(total, 10 * ROWS.flip(0))


def test_a_second_process_starts_with_the_verdicts(clock):
    settle()
    code = f"""
        import torch, tiletune
        tiletune.configure(max_candidates=2)
        tiletune.enable()
        torch.zeros(8, 1024, device="{DEVICE}").softmax(-1)
        row = tiletune.replacements()[0]
        print(row["ours"], row["pytorch_us"], end=" ")
        print(tiletune.stats()["compiled"], tiletune.wait_for_tuning(0))
    """
    assert run_python(code) == "True 100.0 0 True\n"


def test_the_cached_mode_notes_misses_for_tune_offline(clock, tuning):
    tiletune.configure(mode="cached")
    settle()
    assert (softmax_row()["ours"], tuning()["timed"]) == (True, 0)
    tiletune.configure(mode="strict")
    ROWS.softmax(-1)
    assert "no cache has a winner" in softmax_row()["status"]

    command = [ROOT / "build/tune-offline", "run", tiletune.settings()["cache"]]
    subprocess.run(command, env=environment(), check=True, capture_output=True)
    tiletune.configure(mode="strict")
    settle()
    assert softmax_row()["ours"]


@pytest.mark.parametrize("by_pytorch", [False, True])
def test_bits_that_must_repeat_are_left_to_pytorch(clock, by_pytorch):
    settle()
    if not by_pytorch:
        tiletune.configure(mode="default")
    torch.use_deterministic_algorithms(by_pytorch)
    try:
        settle()
    finally:
        torch.use_deterministic_algorithms(False)
    assert softmax_row()["status"] == "deterministic"


def test_calls_that_cannot_gain_are_not_tuned(clock):
    halves = torch.zeros(2, 512, 512, dtype=torch.float16, device=DEVICE)
    wide = torch.zeros(1 << 20, device=DEVICE)
    torch.zeros(4, 8, device=DEVICE).softmax(-1), halves[0] @ halves[1], wide * wide, wide * 2.0
    assert {row["status"] for row in tiletune.replacements()} == {"no gain to expect"}
    assert tiletune.wait_for_tuning(0)
    assert "with no gain to expect" in str(tiletune.replacements())

    halves[0, :, :511] @ halves[1, 1:, 1:], wide.view(-1, 8) * wide[:8]
    open_ones = {r["operator"] for r in tiletune.replacements() if r["status"] == "being tuned"}
    assert open_ones == {"aten::mm", "aten::mul.Tensor"}
    tiletune.configure()


def is_hooked(name):
    return "override.py" in torch._C._dispatch_dump(f"aten::{name}")


@pytest.fixture
def constant_reviews(monkeypatch):
    monkeypatch.setattr(takeover, "_REVIEW_SECONDS", -1)
    # On a GPU that other tests keep busy, the host would seem to cost nothing.
    monkeypatch.setattr(exposure.Exposure, "sample", lambda *_: False)


def test_a_hook_that_does_not_pay_rests_and_one_that_does_stays(clock, constant_reviews):
    small = randn(2, 3)
    settle()
    for call in range(1200):
        # With a number, the call in which the hook goes must not use what went with it.
        got = small.softmax(-1), small * 2.0
        if call % 5 == 0:
            ROWS.softmax(-1)
    assert (is_hooked("mul.Tensor"), is_hooked("_softmax")) == (False, True)
    torch.testing.assert_close(got[1], small + small)
    tiletune.enable()
    assert is_hooked("mul.Tensor")


@pytest.mark.parametrize(("theirs", "stays"), [(100, False), (400, True)])
def test_hooks_rest_by_their_gains_while_the_program_waits_for_the_host(
    clock, constant_reviews, monkeypatch, theirs, stays
):
    def after_a_review():
        answers = iter([True])
        monkeypatch.setattr(exposure.Exposure, "is_host_bound", lambda _: next(answers, False))
        for _ in range(70):
            ROWS.softmax(-1)
        return is_hooked("mul.Tensor"), is_hooked("_softmax")

    clock.theirs = theirs
    settle()
    ROWS * ROWS, ROWS.cumsum(-1)
    assert after_a_review() == (False, True)
    assert after_a_review() == (False, stays)
    assert is_hooked("cumsum"), "it has no verdict yet"


def test_a_resting_hook_wakes_though_no_other_is_called(clock, constant_reviews, monkeypatch):
    monkeypatch.setattr(account, "_REST_SECONDS", 0.3)
    monkeypatch.setattr(account, "_LOSS_SHARE", 1)
    small = randn(2, 3)
    for _ in range(1200):
        small * small
    assert not is_hooked("mul.Tensor")
    deadline = time.monotonic() + 30
    while not is_hooked("mul.Tensor") and time.monotonic() < deadline:
        time.sleep(0.01)
    assert is_hooked("mul.Tensor")


@pytest.mark.parametrize(
    ("passes", "saved", "exposure", "calm", "rests"),
    [
        (900, 0, 1, account.Calm(0, 0), False),
        (1100, 0, 1, account.Calm(0, 0), True),
        (1100, 0, 0.5, account.Calm(0, 0), False),
        (10, 0, 1, account.Calm(1, 5000), True),
        (10, 0, 1, account.Calm(1, 50), False),
        (10, 50, 1, account.Calm(1, 5000), True),
        (10, 50, 0.2, account.Calm(1, 5000), False),
    ],
)
def test_the_hosts_time_counts_as_far_as_it_is_exposed(passes, saved, exposure, calm, rests):
    one = account.Account()
    one.passes, one.balance = passes, saved
    assert one.review(0, exposure, calm) == rests


def test_awaited_verdicts_excuse_only_so_much():
    one, stirred = account.Account(), account.Calm(0, 0)

    def rests_after(passes):
        one.passes, one.has_hope = passes, True
        return one.review(0, 1, stirred)

    assert [rests_after(4000) for _ in range(3)] == [False, False, True]
    one.rest(0)
    assert one.rests_until == pytest.approx(24)


@needs_gpu
def test_exposure_tells_a_busy_gpu_from_an_idle_one():
    def share(cycles):
        one = exposure.Exposure()
        torch.cuda._sleep(cycles)
        for _ in range(30):
            while one.sample(ROWS.device):
                time.sleep(0.002)
        torch.cuda.synchronize()
        return one.share

    assert share(2_000_000_000) < 0.1
    assert share(1) > 0.3


def test_a_program_is_host_bound_once_the_gpu_has_waited_at_many_samples_in_a_row(monkeypatch):
    monkeypatch.setattr(exposure, "_HOST_BOUND_SECONDS", 0)
    monkeypatch.setattr(exposure, "_LEAD_SECONDS", 0)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: None)
    one, verdicts = exposure.Exposure(), []
    for is_idle in [True] * 5 + [False] + [True] * 6:
        event = Mock(query=Mock(return_value=is_idle))
        monkeypatch.setattr(torch.cuda, "Event", Mock(return_value=event))
        while one.sample(ROWS.device):
            pass
        verdicts.append(one.is_host_bound())
    assert verdicts == [False] * 11 + [True]


def test_no_hook_rests_while_another_thread_uses_them(clock, constant_reviews):
    small, has_called, done = randn(2, 3), threading.Event(), threading.Event()
    other = threading.Thread(target=lambda: (small * small, has_called.set(), done.wait()))
    other.start()
    has_called.wait()
    for _ in range(1100):
        small * small
    was_hooked = is_hooked("mul.Tensor")
    done.set()
    other.join()
    for _ in range(100):
        small * small
    assert (was_hooked, is_hooked("mul.Tensor")) == (True, False)


def test_a_thread_that_has_ended_is_not_mistaken_for_a_later_one(clock, constant_reviews):
    small, done = randn(2, 3), threading.Event()
    (first := threading.Thread(target=lambda: small * small)).start()
    first.join()
    (idle := threading.Thread(target=done.wait)).start()
    for _ in range(1200):
        small * small
    done.set()
    idle.join()
    assert not is_hooked("mul.Tensor")


def test_no_hook_wakes_beneath_a_thread_that_has_started_since(
    clock, constant_reviews, monkeypatch
):
    monkeypatch.setattr(account, "_REST_SECONDS", 0.3)
    monkeypatch.setattr(account, "_LOSS_SHARE", 1)
    small, done = randn(2, 3), []

    def work():
        while not done:
            small * small

    for _ in range(1200):
        small * small
    (other := threading.Thread(target=work)).start()
    for _ in range(100):
        time.sleep(0.01)
    was_hooked = is_hooked("mul.Tensor")
    done.append(True)
    other.join()
    assert not was_hooked


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_a_checkpoints_two_passes_run_on_one_side(clock, monkeypatch, is_reentrant):
    clock.ours = 80
    ran_ours, launch = [], tiletune._native.try_launch

    def noting(*arguments):
        ran_ours[-1] = True
        return launch(*arguments)

    def layer(x):
        ran_ours.append(False)
        return x.log_softmax(-1).sin()

    monkeypatch.setattr(tiletune._native, "try_launch", noting)
    x, sides = ROWS.clone().requires_grad_(), []
    for _ in range(4):
        y = checkpoint(layer, x, use_reentrant=is_reentrant)
        tiletune.wait_for_tuning()
        y = checkpoint(layer, y, use_reentrant=is_reentrant)
        with monkeypatch.context() as backward:
            backward.setattr(prospects, "may_gain", lambda *_: False)  # Only the forward problem.
            y.backward(torch.ones_like(y))
        sides.append({*ran_ours})
        ran_ours.clear()
    assert sides[:3] == [{False}, {True}, {False}] and len(sides[3]) == 1


@pytest.mark.parametrize("is_reentrant", [False, True])
@pytest.mark.parametrize("returns_after", [None, 1, 2])
def test_a_hook_that_goes_or_returns_amid_checkpoints_keeps_their_side(
    clock, monkeypatch, returns_after, is_reentrant
):
    settle()
    monkeypatch.setattr(prospects, "may_gain", lambda *_: False)  # Only the forward problem.
    (softmax,) = [one for one in tiletune._enable._latest.hooks if one.mean_gain() < math.inf]
    launch = Mock(wraps=tiletune._native.try_launch)
    monkeypatch.setattr(tiletune._native, "try_launch", launch)

    def launches_of_a_step(returns_after=None):
        launch.reset_mock()
        y = ROWS.clone().requires_grad_()
        for layer in (1, 2):
            y = checkpoint(lambda x: x.softmax(-1).sin(), y, use_reentrant=is_reentrant)
            if layer == returns_after:
                softmax.attach()
        y.backward(torch.ones_like(y))
        return launch.call_count

    if returns_after:
        softmax.detach()
        assert launches_of_a_step(returns_after) == 0
    assert launches_of_a_step() == 4
    assert not softmax.may_rest()


def test_shapes_that_never_repeat_take_bounded_memory(clock, monkeypatch):
    monkeypatch.setattr(hook, "MAX_PROBLEMS", 10)
    for length in range(1, 50):
        ROWS[0, :length].softmax(0)
    assert 0 < len(tiletune.replacements()) <= 10


@needs_gpu
def test_a_real_contest_is_won_without_waiting_for_the_gpu(tuning):
    x = randn(4, 200_000)
    expected = x.cumsum(-1, dtype=torch.float64).float()
    with enabled(force=False):
        x.cumsum(-1)
        tiletune.wait_for_tuning()
        x.cumsum(-1), x.cumsum(-1)
        torch.cuda._sleep(1_000_000_000)
        (passed := torch.cuda.Event()).record()
        results = [x.cumsum(-1) for _ in range(10)]
        assert not passed.query()
        torch.cuda.synchronize()
        results.append(x.cumsum(-1))
    row = tiletune.replacements()[0]
    assert row["ours"] and 1 < row["tiletune_us"] < row["pytorch_us"] < math.inf
    torch.testing.assert_close(results, [expected] * 11, rtol=1e-4, atol=1e-2)

"""Each of PyTorch's private names that tiletune uses still does what tiletune needs of it."""

import re
import weakref
from pathlib import Path

import pytest
import torch
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from support import ROOT, needs_gpu
from tiletune import _torch_private as private


def inside(context, question):
    with context:
        return question()


def test_the_questions_about_the_threads_state():
    assert private.count_dispatch_modes() == 0
    assert inside(FlopCounterMode(display=False), private.count_dispatch_modes) > 0
    assert not private.is_autocasting()
    assert inside(torch.autocast("cpu"), private.is_autocasting)
    assert not private.is_in_forward_mode()
    assert inside(forward_ad.dual_level(), private.is_in_forward_mode)


@pytest.mark.filterwarnings("ignore:.*jit")
@pytest.mark.parametrize(
    ("question", "run"),
    [
        (private.is_transformed, lambda f, x: torch.vmap(f)(x)),
        pytest.param(
            private.is_jit_tracing,
            lambda f, x: torch.jit.trace(f, x, check_trace=False),
            marks=pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="it has no jit.trace"),
        ),
    ],
)
def test_the_questions_about_tracing(question, run):
    answers = [question()]

    def function(x):
        answers.append(question())
        return x + 1

    run(function, torch.ones(2))
    assert answers == [False, True]


def test_the_deterministic_setting():
    assert private.is_deterministic() is False
    torch.use_deterministic_algorithms(True)
    try:
        assert private.is_deterministic() is True
    finally:
        torch.use_deterministic_algorithms(False)


def test_versions():
    x = torch.ones(2)
    private.increment_version((x,))
    assert private.version.__get__(x) == 1


def test_allocation():
    assert private.empty_on_cpu((2, 3), (1, 2), torch.int8).stride() == (1, 2)
    assert callable(private.empty_on_current_gpu)


@needs_gpu
def test_allocation_on_the_gpu():
    assert (
        private.empty_on_current_gpu((2,), (1,), torch.int8).device.index == private.current_gpu()
    )


def test_autocast_rules():
    assert private.has_autocast_rule("layer_norm")
    assert not private.has_autocast_rule("relu")


def test_the_key_of_transforms():
    with torch.library._scoped_library("tiletune_test", "DEF") as library:
        library.define("probe(Tensor x) -> int")
        library.impl("probe", lambda x: 0, "CompositeExplicitAutograd")
        library.impl("probe", lambda x: 1, private.TRANSFORMS_KEY)
        counted = torch.vmap(lambda x: x + torch.ops.tiletune_test.probe(x))
        assert counted(torch.zeros(1)).item() == 1


def test_a_bare_apply_records_and_a_saved_tensor_can_be_allowed_to_change():
    class Keeping(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(result := x * 2)
            return result

        @staticmethod
        def backward(ctx, grad):
            private.allow_changes(ctx, 1)
            return ctx.saved_tensors[0]

    x = torch.ones((), requires_grad=True)
    private.bare_apply(Keeping)(x).add_(1).backward()
    assert x.grad == 3


def test_no_other_module_uses_a_private_name():
    pattern = re.compile(
        r"torch\._(?!_)|forward_ad\._|\._raw_saved|\._version\b|attr\(\"_[a-z_C]+[a-z]\""
    )
    sources = [*Path(ROOT, "python").rglob("*.py"), *Path(ROOT, "python/native").iterdir()]
    users = {path.name for path in sources if pattern.search(path.read_text())}
    assert users == {"_torch_private.py", "inductor.py"}


def test_a_bare_backward_is_called_in_place_of_the_functions_own():
    class Double(torch.autograd.Function):
        forward = staticmethod(lambda context, x: 2 * x)
        backward = staticmethod(lambda context, grad: 2 * grad)

    private.set_bare_backward(Double, lambda context, grad: 3 * grad)
    x = torch.ones((), requires_grad=True)
    assert torch.autograd.grad(Double.apply(x), x) == (3,)


def test_an_operators_overloads_parameters_and_kernels():
    overloads = private.overloads_named("gather")
    assert {"default", "out"} <= overloads.keys() and not private.overloads_named("no_such")
    *_, sparse_grad, out = private.parameters_of(overloads["out"])
    assert (sparse_grad.name, sparse_grad.default_value, str(sparse_grad.type)) == (
        "sparse_grad",
        False,
        "bool",
    )
    assert out.is_out and out.is_write and out.kwarg_only and not sparse_grad.is_write
    assert isinstance(overloads["out"], private.Overload)
    assert private.has_kernel(overloads["out"], "CPU")
    assert not private.has_kernel(torch.ops.aten.linear.default, "CPU")


@pytest.mark.filterwarnings("ignore:(?s).*Overriding")
def test_a_kernel_is_kept_called_by_key_and_unregistered():
    op, x = torch.ops.aten.mul.Tensor, torch.tensor([3], dtype=torch.int8)
    original = private.boxed_kernel(op, "CPU")
    library = torch.library.Library("aten", "IMPL")
    library.impl(op, lambda a, b: a, "CPU")
    library.impl(op, original, "PrivateUse3")
    try:
        with private.no_torch_function():
            got = [x * x, original(x, x), private.direct_call(op, "PrivateUse3")(x, 2)]
    finally:
        private.unregister(library)
    assert [(y.item(), y.dtype) for y in (*got, x * x)] == [(n, torch.int8) for n in (3, 9, 6, 9)]


def test_a_function_is_hidden_from_dynamo_with_all_that_it_calls():
    def inner(x):
        return x + torch.compiler.is_dynamo_compiling()

    def outer(x):
        return inner(x)

    private.hide_from_dynamo(outer)
    assert torch.compile(outer, backend="eager")(torch.zeros(())) == 0


@needs_gpu
def test_the_gpu_spins():
    private.spin_gpu(200_000_000)
    assert not torch.cuda.current_stream().query()


@pytest.mark.filterwarnings("ignore:(?s).*Overriding")
def test_a_kernel_in_cpp_is_told_from_others():
    op = torch.ops.aten.native_layer_norm.default
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl(op, lambda *args: None, "CPU")
        assert [":: (none)" in line for line in private.kernels_of(op, "CPU")] == [True, False]


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_a_checkpoint_is_seen_and_lives_until_its_backward_pass(is_reentrant):
    seen = weakref.WeakSet()

    def layer(x):
        seen.add(private.checkpoint_in_force())
        return x.sin()

    y = checkpoint(layer, torch.ones((), requires_grad=True), use_reentrant=is_reentrant)
    assert (len(seen), private.checkpoint_in_force()) == (1, None)
    y.backward()
    assert not seen


@pytest.mark.parametrize("inner", [False, True])
@pytest.mark.parametrize("outer", [False, True])
def test_nested_checkpoints_are_seen_without_gradients_and_last_as_long_as_their_graph(
    outer, inner
):
    seen, answers = weakref.WeakSet(), []

    def layer(x):
        with torch.no_grad():
            answers.append(private.checkpoint_in_force() is not None)
            seen.add(private.checkpoint_in_force())
        return x.sin()

    x = torch.ones((), requires_grad=True)
    y = checkpoint(lambda x: checkpoint(layer, x, use_reentrant=inner), x, use_reentrant=outer)
    assert seen
    y.backward(retain_graph=True)
    assert seen
    y.backward()
    assert all(answers) and len(answers) >= 3 and not seen


def test_a_backward_pass_is_seen():
    seen, x = [private.is_in_backward_pass()], torch.ones((), requires_grad=True)
    x.register_hook(lambda _: seen.append(private.is_in_backward_pass()))
    x.sin().backward()
    assert seen == [False, True]


def test_hooks_on_saved_tensors_are_seen():
    hooks = torch.clone, torch.detach
    seen = inside(torch.autograd.graph.saved_tensors_hooks(*hooks), private.saved_tensor_hooks)
    assert (seen, private.saved_tensor_hooks()) == (hooks, None)


def test_what_the_back_end_asks_of_fake_tensors_and_modes():
    class Counting(private.DispatchMode):
        calls = 0

        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            self.calls += 1
            return op(*args, **kwargs or {})

    x = torch.ones(2)
    with Counting() as mode, private.symbolic_dispatch():
        assert private.tree_leaves(private.tree_map(torch.neg, (x, [x]))) != []
    assert mode.calls == 2
    assert private.is_plain_fake(torch._subclasses.FakeTensorMode().from_tensor(x))
    assert not private.is_plain_fake(x)


def test_many_tensors_change_in_one_call():
    tensors = [torch.ones(2), torch.ones(3, dtype=torch.bfloat16)]
    private.scale_each(tensors, 0.5)
    private.add_to_each(tensors, [torch.ones(2), torch.ones(3)])
    assert [x.tolist() for x in tensors] == [[1.5] * 2, [1.5] * 3]

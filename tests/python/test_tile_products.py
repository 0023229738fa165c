"""Products that compose. Every value is a small integer, so that every result is exact."""

import pytest
import torch

import tiletune
from snippets import kernel_of, run
from support import DEVICE, ON_GPU, randn

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
HALF, BRAIN, INT8, UINT8 = torch.float16, torch.bfloat16, torch.int8, torch.uint8


def integers(rows, cols, dtype, turned=False, seed=0):
    values = randn(*((cols, rows) if turned else (rows, cols)), seed=seed).clamp(-2, 2).round()
    values = (values + 200 if dtype == UINT8 else values).to(dtype)
    return values.T if turned else values


def results(*shape):
    return torch.zeros(shape, dtype=torch.float64, device=DEVICE)


# With FactorTile and 128 threads or more, Hopper's warpgroups take what they can, in every swizzle.
@pytest.mark.parametrize(
    ("shared", "threads", "extents", "types", "turned", "architectures"),
    [
        ("FactorTile", 128, (64, 64, 64), (HALF, HALF), "", "sm_75 sm_90"),
        ("FactorTile", 128, (128, 32, 32), (BRAIN, BRAIN), "ab", "sm_90"),
        ("FactorTile", 256, (128, 16, 128), (BRAIN, BRAIN), "b", "sm_120"),
        ("FactorTile", 128, (64, 32, 192), (HALF, HALF), "a", ""),
        ("FactorTile", 128, (64, 32, 32), (HALF, HALF), "", ""),
        ("FactorTile", 128, (64, 32, 16), (HALF, HALF), "", ""),
        ("FactorTile", 64, (32, 32, 32), (BRAIN, BRAIN), "", "sm_90"),
        ("FactorTile", 128, (64, 128, 64), (E4M3, E5M2), "b", "sm_89 sm_90"),
        ("FactorTile", 32, (16, 32, 16), (E4M3, E5M2), "b", "sm_80"),
        ("FactorTile", 128, (64, 96, 80), (BRAIN, BRAIN), "b", ""),
        ("FactorTile", 128, (64, 80, 96), (HALF, HALF), "", ""),
        ("FactorTile", 128, (64, 32, 112), (BRAIN, BRAIN), "b", ""),
        ("FactorTile", 128, (64, 16, 240), (HALF, HALF), "", ""),
        ("FactorTile", 128, (64, 32, 64), (INT8, UINT8), "b", "sm_90"),
        ("FactorTile", 128, (64, 64, 32), (E5M2, E4M3), "a", "sm_90"),
        ("SharedTile", 64, (32, 64, 16), (UINT8, INT8), "b", "sm_75 sm_80"),
        ("SharedTile", 64, (32, 32, 32), (INT8, INT8), "", ""),
        ("FactorTile", 128, (64, 16, 32), (torch.float32,) * 2, "", "sm_90"),
        ("FactorTile", 128, (64, 16, 32), (torch.float64,) * 2, "b", "sm_90"),
    ],
)
def test_every_form_of_dot(shared, threads, extents, types, turned, architectures):
    rows, depth, cols = extents
    body = f"""struct Stage {{
        {shared}For<decltype(a), {rows}, {depth}> left;
        {shared}For<decltype(b), {depth}, {cols}> right;
      }};
      const auto tile = ProductTile<Config, {rows}, {cols}>::at(0, 0);
      auto sum = full(tile, SumOf<ElementOf<decltype(b)>>{{}});
      auto held = sum, fresh = sum, running = sum;
      const auto fill = [&](Stage& stage, int step) {{
        copy_async<Config::threads>(stage.left, a, 0, step * {depth});
        copy_async<Config::threads>(stage.right, b, step * {depth}, 0);
      }};
      pipeline<Stage, 2>(3, fill, [&](const Stage& stage, int step) {{
        dot(stage.left, stage.right, sum);
        fresh += dot(stage.left, stage.right, tile);
        dot(load(a, same_rows<{depth}>(tile, step)), stage.right, held);
      }});
      pipeline<Stage, 2>(3, fill, [&](const Stage& stage) {{
        return dot_async(stage.left, stage.right, running);
      }});
      wait_for_dots(running);
      store(y[0], tile, sum);
      store(y[1], tile, fresh);
      store(y[2], tile, running);
      store(y[3], tile, held);"""
    a = integers(rows - 3, 3 * depth - 5, types[0], "a" in turned)
    b = integers(3 * depth - 5, cols - 2, types[1], "b" in turned, seed=1)
    args = {"a": a, "b": b, "y": results(4, rows - 3, cols - 2)}
    y = run(body, args, architectures.split(), header="dot", threads=threads)
    assert torch.equal(y[:3], (a.double() @ b.double()).expand(3, -1, -1))
    assert torch.equal(y[3], a.float().long().to(b.dtype).double() @ b.double())


@pytest.mark.parametrize(
    ("tile", "threads"), [("ProductTile", 128), ("ProductTile", 64), ("DotTile", 256)]
)
def test_a_product_is_reduced_and_multiplied_again_beside_other_shared_tiles(tile, threads):
    body = f"""using Square = FactorTile<bfloat16, 64, 64>;
      struct Memory {{ Square stages[2], a, product; }};
      Memory& memory = aligned_shared<Memory>();
      const auto tile = {tile}<Config, 64, 64>::at(0, 0);
      copy<Config::threads>(memory.a, a, 0, 0);
      const auto fill = [&](Square& stage, int step) {{
        copy_async<Config::threads>(stage, b[step], 0, 0);
      }};
      pipeline(memory.stages, 2, fill, [&](const Square& stage, int step) {{
        const auto product = dot(memory.a, transpose(stage), tile);
        const auto rest = product - max<1>(product);
        store(y[step][0], tile, dot(rest, stage, tile) + sum<0>(product) + min(product));
        store(memory.product, rest);
        store(y[step][1], tile, dot(transpose(memory.product), stage, tile));
        store(y[step][2], tile, load(transpose(memory.product), tile));
      }});"""
    a, b = integers(64, 64, BRAIN), integers(128, 64, BRAIN).view(2, 64, 64)
    args = {"a": a, "b": b, "y": results(2, 3, 64, 64)}
    y = run(body, args, ["sm_90"], header="dot", threads=threads)
    for got, right in zip(y, b.double(), strict=True):
        product = a.double() @ right.T
        rest = product - product.amax(1, True)
        assert torch.equal(got[0], rest @ right + product.sum(0) + product.min())
        assert torch.equal(got[1], rest.T @ right)
        assert torch.equal(got[2], rest.T)


def test_a_converted_number_can_be_assigned_to_a_shared_tile():
    body = """auto& tile = *dynamic_shared<SharedTile<bfloat16, 8, 16>>();
      if (thread_id() < 16) tile(0, thread_id()) = convert<bfloat16>(x(thread_id()));
      __syncthreads();
      if (thread_id() < 16) y(thread_id()) = convert<float16>(tile(0, thread_id()));"""
    x = randn(16)
    y = run(body, {"x": x, "y": torch.empty_like(x, dtype=HALF)}, ["sm_90"], header="dot")
    assert torch.equal(y, x.bfloat16().half())


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("dot(a, full(tile, 0.f), tile);", "right factor of a dot must be a tile in shared"),
        ("dot(a, a, Tile<Config, 64, 64>::at(0, 0));", "must be of a ProductTile or a DotTile"),
        ("dot(a, aligned_shared<FactorTile<bfloat16, 64, 64>>(), tile);", "floats of one type"),
        ("dot(full(same_rows<32>(tile, 0), 0.f), a, tile);", "rows x depth and depth x"),
        ("auto s = full(tile, 0.f); s = dot(a, a, s);", r"(?s:.*)adds to the variable `sum`"),
        ("auto s = full(tile, 0.f); s += dot(a, a);", r"(?s:.*)returns the product"),
        ("auto s = full(tile, 0.f); s = s > 0 ? s : -s;", r"(?s:.*)use `where"),
        ("scan<1>(dot(a, a, tile), Plus{}, 0);", "rearrange it to a Tile"),
    ],
)
def test_a_product_that_cannot_be_says_why(body, message):
    start = """const auto tile = ProductTile<Config, 64, 64>::at(0, 0);
      auto& a = aligned_shared<FactorTile<float16, 64, 64>>();"""
    args = {"y": results(1)}
    with pytest.raises(tiletune.Error, match=f"line 7: .*{message}"):
        kernel_of(start + body, args, header="dot", threads=128).compile(**args)


@pytest.mark.skipif(ON_GPU, reason="on a GPU it is a wrong result")
def test_the_emulator_refuses_a_factor_that_is_not_aligned():
    body = """auto& a = *dynamic_shared<FactorTile<float16, 64, 64>>();
      dot(a, a, ProductTile<Config, 64, 64>::at(0, 0));"""
    with pytest.raises(tiletune.Error, match="in aligned_shared memory"):
        run(body, {"y": results(1)}, header="dot", threads=128)


@pytest.mark.parametrize("cols", [72, 61])
def test_wide_loads_and_stores_keep_every_value_in_its_place(cols):
    body = """const auto tile = ProductTile<Config, 64, 96>::from_row(3, 0);
      store(y, tile, load(x, tile, -1) + cast<float>(coordinates<1>(tile) % 7));
      store(z, tile, load(x, tile, -1));"""
    x = (randn(50, 80) * 40).round().to(HALF)[:, :cols]
    y, z = torch.zeros(60, 80, dtype=HALF, device=DEVICE), results(60, 96)
    run(body, {"x": x, "y": y[:, :75], "z": z}, ["sm_90"], written="y z", header="dot")
    expected = torch.full_like(z, -1)
    expected[:50, :cols] = x
    assert torch.equal(z[3:], expected[3:])
    assert torch.equal(
        y[3:, :75].double(), (expected + torch.arange(96, device=DEVICE) % 7)[3:, :75]
    )
    assert not y[:3].any() and not y[:, 75:].any()


@pytest.mark.parametrize("offset", [0, 1], ids=["mapped", "copied"])
def test_a_pipeline_of_series_runs_twice_beside_a_tile_of_the_authors(offset):
    kernel = tiletune.Kernel(
        """#include <tiletune/dot.cuh>
        using namespace tiletune;
        template <class Config> __global__ void __launch_bounds__(Config::threads)
        twice(const __grid_constant__ Input<3> auto a, const __grid_constant__ Input<2> auto b,
              Output<3> auto y) {
          const auto tile = ProductTile<Config, 64, 32>::at(0, 0);
          for (int batch = 0; batch < 2; ++batch) {
            const auto tiles =
                pipeline<Config>(rightwards<64, 16>(a, 5, 0, batch), downwards<16, 32>(b, 0, 0));
            auto& kept = shared_beside<FactorTile<float16, 64, 32>>(tiles);
            store(kept, full(tile, 1.0f));
            auto sum = full(tile, 0.0f);
            tiles.run(batch == 0 ? 7 : 1, [&](auto& left, auto& right, int) {
              return dot_async(left, right, sum);
            });
            wait_for_dots(sum);
            store(y[batch], tile, sum + load(kept, tile) + load(view_of(b)[0], tile.cols()));
          }
        }""",
        "twice",
        space={"threads": [128], "stages": [2, 3]},
        pipeline=lambda c, p: {"a": (64, 16), "b": (16, 32)},
        shared_bytes=lambda c, p: 64 * 32 * 2,
        grid=lambda c, p: 1,
    )
    a, b = (
        integers(120, 112, HALF).view(2, 60, 112)[..., offset:][..., :100],
        integers(100, 32, HALF),
    )
    y = results(2, 55, 32)
    left, right = a[:, 5:].double(), b.double()
    expected = torch.stack([left[0] @ right, left[1, :, :16] @ right[:16]]) + 1 + right[0]
    tiletune.for_each_candidate(
        lambda: kernel(a, b, y.zero_()), lambda _: torch.testing.assert_close(y, expected)
    )


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"pipeline": lambda c, p: {"a": (32, 64)}}, "gives this tensor tiles of other extents"),
        ({"pipeline": lambda c, p: {"y": (64, 64)}}, "as `const __grid_constant__ auto y`"),
        ({"pipeline": lambda c, p: {"c": (64, 64)}}, "pipeline names c"),
        ({"pipeline": lambda c, p: [(64, 64)]}, "pipeline must return a dict"),
    ],
)
def test_a_wrong_pipeline_rule_is_named(rules, message):
    source = """#include <tiletune/dot.cuh>
      using namespace tiletune;
      template <class Config> __global__ void one(const __grid_constant__ auto a, Output auto y) {
        pipeline<Config>(downwards<64, 64>(a, 0, 0)).run(1, [](auto&, int) {});
      }"""
    space = {"threads": [128], "stages": [2]}
    with pytest.raises(tiletune.Error, match=message):
        kernel = tiletune.Kernel(source, "one", space=space, grid=lambda c, p: 1, **rules)
        kernel.compile(integers(64, 64, HALF), results(1))


def test_an_error_deep_in_a_pipeline_names_its_own_line():
    body = """const auto tile = ProductTile<Config, 32, 32>::at(0, 0);
      pipeline<Config>(downwards<32, 32>(y, 0, 0)).run(1, [&](auto&, int) {
        load(y[0], tile);
      });"""
    with pytest.raises(tiletune.Error, match="line 8: .*rank is not the tile's"):
        run(body, {"y": results(4, 4)}, header="dot", stages=2)

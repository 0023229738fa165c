#include <cmath>

#include "tests/support/image.h"

namespace tiletune::test {
namespace {

/// Windows of 3 x 3 that overlap, with padding.
struct PoolCase {
  PoolCase(const Dims& sizes, DType dtype, bool is_channels_last)
      : x(sizes, dtype, is_channels_last),
        dx(sizes, dtype, is_channels_last),
        y(pooled_sizes(sizes, windows), dtype, is_channels_last),
        dy(y.view.sizes(), dtype, is_channels_last, 2),
        indices(y.view.sizes(), DType::int32, is_channels_last) {}

  /// Calls `visit(output, input)` for each input of each window, in row-major order.
  void for_each_pair(const std::function<void(std::int64_t, const Dims&)>& visit) const {
    for_each_position(y.view.sizes(), [&](const Dims& at) {
      for_each_position({3, 3}, [&](const Dims& tap) {
        const Dims source{at[0], at[1], 2 * at[2] - 1 + tap[0], 2 * at[3] - 1 + tap[1]};
        if (x.has(source)) visit(y.place(at), source);
      });
    });
  }

  void expect_maxima() const {
    Values ys(y.values.size(), -INFINITY);
    Values numbers = y.zeros();
    std::vector<std::int64_t> winners(ys.size());
    for_each_pair([&](std::int64_t output, const Dims& source) {
      if (x.values[x.place(source)] <= ys[output]) return;
      winners[output] = x.place(source);
      ys[output] = x.values[winners[output]];
      numbers[output] = static_cast<double>(source[2] * x.view.size(3) + source[3]);
    });
    Values dxs = x.zeros();
    for (std::size_t i = 0; i < ys.size(); ++i) dxs[winners[i]] += dy.values[i];
    expect_every_candidate([&] { max_pool(x.view, windows, y.view, indices.view); },
                           {{y.memory, ys}, {indices.memory, numbers}});
    indices.memory.write(numbers);
    expect_every_candidate([&] { max_pool_backward(dy.view, indices.view, windows, dx.view); },
                           {{dx.memory, dxs}});
  }

  void expect_averages() const {
    Values ys = y.zeros();
    Values dxs = x.zeros();
    for_each_pair([&](std::int64_t output, const Dims& source) {
      ys[output] += x.values[x.place(source)] / 9;
      dxs[x.place(source)] += dy.values[output] / 9;
    });
    expect_every_candidate([&] { avg_pool(x.view, windows, y.view); },
                           {{y.memory, ys, 1e-6, 1e-6}});
    expect_every_candidate([&] { avg_pool_backward(dy.view, windows, dx.view); },
                           {{dx.memory, dxs, 1e-6, 1e-6}});
  }

  PoolWindows windows{.kernel_size = {3}, .stride = {2}, .padding = {1}};
  Image x, dx, y, dy, indices;
};

using Pools = Untuned;

TEST_F(Pools, EveryCandidateFindsTheFirstMaximumWithChannelsLast) {
  PoolCase({2, 24, 9, 7}, DType::bfloat16, true).expect_maxima();
}

TEST_F(Pools, EveryCandidateAveragesPlanes) {
  PoolCase({2, 3, 13, 22}, DType::float32, false).expect_averages();
}

}  // namespace
}  // namespace tiletune::test

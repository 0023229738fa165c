#include "tests/support/image.h"

namespace tiletune::test {
namespace {

/// Each of the options' lists has one entry.
void expect_all_passes(const Dims& sizes, const Dims& filters, const ConvolutionOptions& options,
                       DType dtype, bool is_channels_last) {
  const auto image = [&](const Dims& own, unsigned seed = 1) {
    return Image(own, dtype, is_channels_last, seed);
  };
  const Image x = image(sizes);
  const Image w = image(filters, 2);
  const Image dy = image(convolved_sizes(sizes, filters, options), 3);
  const Values biases = random_integers(filters[0], 4);
  Values ys = dy.zeros();
  Values dxs = x.zeros();
  Values dws = w.zeros();
  for_each_position(dy.view.sizes(), [&](const Dims& at) {
    ys[dy.place(at)] = biases[at[1]];
    for_each_position({filters[1], filters[2], filters[3]}, [&](const Dims& tap) {
      const auto along = [&](int side) {
        return at[2 + side] * options.stride[0] - options.padding[0] +
               tap[1 + side] * options.dilation[0];
      };
      const Dims source{at[0], at[1] / (filters[0] / options.groups) * filters[1] + tap[0],
                        along(0), along(1)};
      if (!x.has(source)) return;
      const std::int64_t weight = w.place({at[1], tap[0], tap[1], tap[2]});
      ys[dy.place(at)] += x.values[x.place(source)] * w.values[weight];
      dxs[x.place(source)] += dy.values[dy.place(at)] * w.values[weight];
      dws[weight] += dy.values[dy.place(at)] * x.values[x.place(source)];
    });
  });

  const Array bias({filters[0]}, dtype, biases);
  const Image y = image(dy.view.sizes());
  const Image dx = image(sizes);
  const Image dw = image(filters);
  expect_every_candidate([&] { convolution(x.view, w.view, bias, options, y.view); },
                         {{y.memory, ys}});
  expect_every_candidate(
      [&] { convolution_backward(dy.view, x.view, w.view, options, {.weight = dw.view}); },
      {{dw.memory, dws}});
  // These are the forward pass's kernels again.
  expect_default_plan(
      [&] { convolution_backward(dy.view, x.view, w.view, options, {.input = dx.view}); },
      {{dx.memory, dxs}});
}

using Convolution = Untuned;

TEST_F(Convolution, EveryCandidateOfADenseOneIsExact) {
  expect_all_passes({3, 24, 11, 9}, {40, 24, 3, 3}, {.padding = {1}}, DType::bfloat16, true);
}

TEST_F(Convolution, EveryCandidateIsExactWhereTheCopyEngineGathersTheWindows) {
  expect_all_passes({3, 64, 9, 11}, {72, 64, 2, 3},
                    {.stride = {2}, .padding = {3}, .dilation = {2}}, DType::float16, true);
}

TEST_F(Convolution, TheCopyEngineGathersChannelsThatAreHalfALine) {
  expect_all_passes({2, 32, 1, 50}, {32, 32, 1, 3}, {}, DType::bfloat16, true);
}

TEST_F(Convolution, EveryCandidateIsExactInGroupsWithAStride) {
  expect_all_passes({2, 6, 12, 11}, {10, 3, 3, 2},
                    {.stride = {2}, .padding = {2}, .dilation = {3}, .groups = 2}, DType::float32,
                    false);
}

TEST_F(Convolution, EveryCandidateOfADepthwiseOneIsExact) {
  expect_all_passes({2, 12, 11, 13}, {12, 1, 3, 3}, {.padding = {1}, .groups = 12}, DType::float16,
                    true);
}

TEST_F(Convolution, EveryCandidateOfALargeDepthwiseOneIsExact) {
  expect_all_passes({2, 40, 9, 15}, {40, 1, 5, 4}, {.padding = {2}, .groups = 40}, DType::float16,
                    true);
}

}  // namespace
}  // namespace tiletune::test

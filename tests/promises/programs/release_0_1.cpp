// A program written against release 0.1. Every later release must build and run it as it stands.

#include <tiletune/tiletune.h>

#include <cmath>
#include <iostream>

using namespace tiletune;

namespace {

void expect(const Tensor& tensor, const std::vector<double>& expected, const std::string& what) {
  if (!std::ranges::equal(tensor.read<double>(), expected,
                          [](double a, double b) { return std::abs(a - b) < 1e-3; }))
    throw std::runtime_error(what + " is wrong");
}

Tensor filled(const Dims& sizes, const std::vector<double>& values, DType dtype = DType::float32) {
  Tensor tensor(sizes, dtype);
  tensor.write(values);
  return tensor;
}

void use_operators() {
  const Tensor x = filled({2, 2}, {1, 2, 4, 3});
  const Tensor y({2, 2});
  const Tensor row({2});
  const Tensor places({2, 2}, DType::int64);
  const Stream stream = nullptr;
  assign(y, where(x > 2, x * 2, -x), stream);
  expect(y, {-1, -2, 8, 6}, "an expression");
  assign(y, relu(matmul(x, x) - 10));
  expect(y, {0, 0, 6, 7}, "an epilogue");
  sum(x, {0}, row);
  expect(row, {5, 5}, "sum");
  sort(x, -1, true, y, places, stream);
  expect(places, {1, 0, 0, 1}, "sort");

  // These need only compile.
  if (x.numel() > 0) return;
  add(x, 1, y, stream), masked_add(x, x, x, y), gelu_tanh(x, y), copy(x, y), matmul_tf32(x, x, y);
  assign(y, cast<DType::float16>(x));
  mean(x, {}, y), amax(x, {0}, y), amin(x, {0}, y), argmax(x, 0, y), argmin(x, std::nullopt, y);
  cumsum(x, 0, y), cumsum_backward(x, 0, y), softmax(x, 0, y), log_softmax(x, 0, y);
  softmax_backward(x, x, 0, y), log_softmax_backward(x, x, 0, y);
  layer_norm(x, {2}, row, {}, 1e-5, y, row, row, stream), rms_norm(x, {2}, row, 1e-5, y, row);
  layer_norm_backward(x, x, {2}, row, row, row, {.input = y, .weight = row, .bias = row});
  rms_norm_backward(x, x, {2}, row, row, {.input = y});
  topk(x, 1, 0, true, y, places), argsort(x, 0, false, places);
  scatter_add(x, 0, places, x, y), scatter_add_(y, 0, places, x);
  gather(x, 0, places, y), gather_backward(x, 0, places, y);
  multilabel_margin_loss(x, places, Reduction::mean, y);
  multilabel_margin_loss_backward(x, x, places, Reduction::none, y);
  fractional_max_pool2d(x, {2, 2}, x, y, places), fractional_max_pool3d(x, {2, 2, 2}, x, y);
  fractional_max_pool2d_backward(x, places, y), fractional_max_pool3d_backward(x, places, y);
}

constexpr const char* source = R"(
#include <tiletune/tile.cuh>
using namespace tiletune;

template <class Config>
__global__ void running_share(Input<1> auto x, Output<1> auto y, float scale, Errors errors) {
  const auto tile = Tile<Config, Config::size>::at(program_id());
  const auto v = load<float>(x, tile);
  const auto [running, total] = scan(where(v > 0, v, 0.0f), Plus{}, 0.0f);
  if (total == 0) errors.report("the total is {}", 0);
  store(y, tile, scale * running / sum(v));
})";

void use_kernels() {
  const Tensor x = filled({4}, {1, 1, 2, 4});
  const Tensor y({4});
  const Kernel short_form({
      .source = source,
      .entry = "running_share",
      .space = {{"threads", {32, 64}, 64}},
      .valid = [](const Config& c, const Problem& p) { return c["threads"] >= p.numel(0); },
      .constants =
          [](const Config&, const Problem& p) {
            return Config{{"size", next_power_of_two(p.size(0, -1))}};
          },
      .grid = [](const Config& c, const Problem& p) { return ceil_div(p.numel(0), c["size"]); },
      .tolerance = 1e-4,
      .generate_data = false,
  });
  prepare([&] { short_form(Stream{}, in(x), out(y), 8); });
  short_form(Stream{}, in(x), out(y), 8);
  expect(y, {1, 2, 4, 8}, "a kernel");

  const auto twice = [](const Config& c, const Problem& p) {
    const auto step = [&](const Operand& from, const Operand& to) {
      return Launch{
          .entry = "running_share", .config = c, .operands = {{from, to, Operand::literal(15)}}};
    };
    return Plan{.scratch = {{.dtype = p.dtype(0), .sizes = p.sizes(0)}},
                .launches = {step(Operand::argument(0), Operand::scratch(0)),
                             step(Operand::scratch(0), Operand::argument(1))}};
  };
  const Kernel planned(
      {.name = "planned",
       .source = source,
       .algorithms = {
           {.name = "twice", .space = {{"threads", {32}}, {"size", {4}}}, .plan = twice}}});
  for_each_candidate([&] { planned(Stream{}, in(x), out(y)); },
                     [&](const std::string& name) { expect(y, {1, 3, 7, 15}, name); });
}

}  // namespace

int main() try {
  Settings changed = settings();
  changed.mode = Mode::default_plan;
  configure(changed);
  use_operators();
  changed.mode = Mode::tune;
  changed.strategy = [](const Trials& trials) { trials.time({0, 1}); };
  configure(changed);
  use_kernels();
  synchronize();
  std::cout << stats().tuned << " tuned, " << stats().timed << " timed\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}

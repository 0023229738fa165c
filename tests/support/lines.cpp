#include "tests/support/lines.h"

#include <random>

namespace tiletune::test {
namespace {

Values picked(const Values& values, const std::vector<std::int64_t>& places) {
  Values line;
  for (const std::int64_t place : places) line.push_back(values[place]);
  return line;
}

void expect_right(const std::vector<Expected>& outputs, const std::string& candidate) {
  for (const auto& [output, values, relative, absolute] : outputs) {
    const double step = is_floating(output.dtype()) ? half_step(output.dtype()) : 0;
    const double least = output.dtype() == DType::float16    ? 0x1p-25
                         : output.dtype() == DType::bfloat16 ? 0x1p-134
                                                             : 0;
    EXPECT_TRUE(all_close(output.read(), values, step + relative, least + absolute))
        << candidate << ", into " << name_of(output.dtype()) << to_string(output.sizes());
    output.fill();
  }
}

}  // namespace

std::vector<std::vector<std::int64_t>> lines_of(const Dims& sizes, const Dims& dims) {
  Dims kept = sizes;
  for (const std::int64_t dim : dims) kept[static_cast<int>(dim)] = 1;
  std::vector<std::vector<std::int64_t>> lines(TensorView(nullptr, DType::uint8, kept).numel());
  std::int64_t place = 0;
  for_each_position(sizes, [&](Dims position) {
    for (const std::int64_t dim : dims) position[static_cast<int>(dim)] = 0;
    lines[flat_index(position, kept)].push_back(place++);
  });
  return lines;
}

Values reduce_lines(const Array& x, const Dims& dims,
                    const std::function<double(const Values&)>& function) {
  const Values values = x.read();
  Values results;
  for (const auto& places : lines_of(x.sizes(), dims))
    results.push_back(function(picked(values, places)));
  return results;
}

Values map_lines(const Array& x, const Dims& dims,
                 const std::function<Values(const Values&, const Values&)>& function,
                 const Values& other) {
  Values values = x.read();
  for (const auto& places : lines_of(x.sizes(), dims)) {
    const Values line =
        function(picked(values, places), other.empty() ? other : picked(other, places));
    for (std::size_t i = 0; i < places.size(); ++i) values[places[i]] = line[i];
  }
  return values;
}

Array random_array(const Dims& sizes, DType dtype, Strides strides, unsigned seed) {
  const std::int64_t count = TensorView(nullptr, dtype, sizes).numel();
  return {sizes, dtype,
          is_floating(dtype) ? random_values(count, seed) : random_integers(count, 100, seed),
          strides};
}

std::set<std::string> expect_every_candidate(const std::function<void()>& call,
                                             const std::vector<Expected>& outputs) {
  std::set<std::string> algorithms;
  for_each_candidate(
      call,
      [&](const std::string& candidate) {
        const std::size_t start = candidate.find(' ') + 1;
        algorithms.insert(candidate.substr(start, candidate.find(' ', start) - start));
        expect_right(outputs, candidate);
      },
      coverage());
  return algorithms;
}

void expect_default_plan(const std::function<void()>& call, const std::vector<Expected>& outputs) {
  Settings changed = settings();
  changed.mode = Mode::default_plan;
  configure(changed);
  call();
  expect_right(outputs, "the default plan");
}

RandomLines::RandomLines(unsigned seed) {
  std::mt19937 random(seed);
  const auto pick = [&]<class T>(std::initializer_list<T> choices) {
    return choices.begin()[random() % choices.size()];
  };
  const int rank = pick({1, 2, 2, 3, 3, 4});
  for (int i = 0; i < rank; ++i) sizes.push_back(pick({1, 2, 3, 4, 5, 8}));
  sizes[static_cast<int>(random() % rank)] = pick({1, 7, 16, 33, 100, 129, 512, 1001});
  dim = static_cast<int>(random() % rank);
  for (int other = 0; other < rank; ++other) {
    if (other == dim || random() % 3 == 0) dims.push_back(other);
  }
  float_type = pick({DType::float32, DType::float16, DType::bfloat16, DType::float64});
  using enum Strides;
  input = pick({contiguous, contiguous, reversed, padded, negative});
  output = pick({contiguous, contiguous, input, reversed, padded});
}

}  // namespace tiletune::test

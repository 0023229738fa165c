// diag, rot90, roll and select_copy, as copies between views.

#include "tiletune/copies.h"

#include "ops/fill.h"
#include "ops/record/record.h"
#include "ops/staging.h"

namespace tiletune {
namespace ops::copies {
namespace {

void check_copy(const Checks& check, const TensorView& input, const TensorView& output,
                const Dims& sizes) {
  check.is_like("output", output, input.dtype(), sizes);
  check.is_apart("output", output, {{"input", input}});
}

TensorView diagonal_of(const TensorView& matrix, std::int64_t diagonal) {
  diagonal = std::clamp(diagonal, -matrix.size(0), matrix.size(1));
  const std::int64_t row = std::max<std::int64_t>(-diagonal, 0);
  const std::int64_t col = std::max<std::int64_t>(diagonal, 0);
  const std::int64_t length = std::min(matrix.size(0) - row, matrix.size(1) - col);
  return matrix.as_strided({length}, {matrix.stride(0) + matrix.stride(1)},
                           length == 0 ? 0 : row * matrix.stride(0) + col * matrix.stride(1));
}

Dims sizes_of_diag(const Checks& check, const TensorView& input, std::int64_t diagonal) {
  if (input.rank() == 2) return diagonal_of(result_like(input), diagonal).sizes();
  if (input.rank() != 1)
    check.fail("input has sizes {}, and must be a vector or a matrix", to_string(input.sizes()));
  if (diagonal <= -(1L << 31) || diagonal >= 1L << 31)
    check.fail("diagonal is {}, which makes too large a matrix", diagonal);
  return std::vector(2, input.size(0) + std::abs(diagonal));
}

/// From a vector to a matrix, which need not be square, or back.
void copy_diagonal(const TensorView& from, std::int64_t diagonal, const TensorView& to,
                   Stream stream) {
  if (from.rank() == 2) return copy(diagonal_of(from, diagonal), to, stream);
  fill(to, false, stream);
  copy(from, diagonal_of(to, diagonal), stream);
}

TensorView flipped(const TensorView& x, int dim) {
  if (x.numel() == 0) return x;
  return x.as_strided(x.sizes(), with(x.strides(), dim, -x.stride(dim)),
                      (x.size(dim) - 1) * x.stride(dim));
}

/// The result of rot90, as a view. Without `flips` it has only the order of the dimensions.
TensorView turned(const Checks& check, TensorView x, std::int64_t k, const Dims& dims,
                  bool flips = true) {
  if (dims.size() != 2 || x.rank() < 2) {
    check.fail("dims is {} and input has sizes {}; it needs two dimensions of at least two",
               to_string(dims), to_string(x.sizes()));
  }
  const int first = check.dimension(dims[0], x);
  const int second = check.dimension(dims[1], x);
  if (first == second) check.fail("dims is {}, and must name two dimensions", to_string(dims));
  const std::int64_t turns = k & 3;
  if (flips && (turns == 1 || turns == 2)) x = flipped(x, second);
  if (flips && turns >= 2) x = flipped(x, first);
  if (turns % 2 == 0) return x;
  const auto swapped = [&](const Dims& all) {
    return with(with(all, first, all[second]), second, all[first]);
  };
  return x.as_strided(swapped(x.sizes()), swapped(x.strides()));
}

/// `shifts` has an entry for each dimension, below its size. Each that is not 0 cuts the copy in
/// two.
void copy_shifted(const TensorView& from, const TensorView& to, const Dims& shifts, int dim,
                  Stream stream) {
  if (dim == shifts.size()) return copy(from, to, stream);
  const std::int64_t shift = shifts[dim];
  const std::int64_t rest = from.size(dim) - shift;
  copy_shifted(narrowed(from, dim, 0, rest), narrowed(to, dim, shift, rest), shifts, dim + 1,
               stream);
  if (shift > 0)
    copy_shifted(narrowed(from, dim, rest, shift), narrowed(to, dim, 0, shift), shifts, dim + 1,
                 stream);
}

void roll_by(int direction, const TensorView& input, const Dims& shifts, const Dims& dims,
             const TensorView& output, Stream stream) {
  constexpr Checks check("roll");
  check_copy(check, input, output, input.sizes());
  if (shifts.size() != std::max(dims.size(), 1))
    check.fail("shifts is {} and dims is {}; it needs a shift for each dimension, or one for all",
               to_string(shifts), to_string(dims));
  if (input.numel() == 0) return;
  if (dims.empty()) {
    const Staged flat = Staged::output(output, {input.numel()}, stream);
    roll_by(direction, Staged::input(input, {input.numel()}, stream), shifts, {0}, flat, stream);
    return flat.finish();
  }
  Dims each = std::vector<std::int64_t>(input.rank());
  for (int i = 0; i < dims.size(); ++i) {
    const int dim = check.dimension(dims[i], input);
    if (input.rank() == 0) check.fail("dims is {}, and input has no dimension", to_string(dims));
    const std::int64_t size = input.size(dim);
    each[dim] = (each[dim] + size + direction * (shifts[i] % size)) % size;
  }
  copy_shifted(input, output, each, 0, stream);
}

int selected_dim(const Checks& check, const TensorView& input, std::int64_t dim) {
  if (input.rank() == 0) check.fail("input has no dimension to select from");
  return check.dimension(dim, input);
}

TensorView slice_at(const TensorView& input, int given_dim, std::int64_t index) {
  constexpr Checks check("select_copy");
  const int dim = selected_dim(check, input, given_dim);
  const std::int64_t size = input.size(dim);
  if (index < -size || index >= size)
    check.fail("index is {}, and dimension {} has the size {}", index, dim, size);
  return selected(input, dim, index < 0 ? index + size : index);
}

std::int64_t integer(const Call& c, std::string_view name) { return c.get<std::int64_t>(name); }
Dims plane_of(const Call& c) { return c.has("dims") ? c.list("dims") : Dims{0, 1}; }

// No dimension here is a `Dim`, since the results' other dimensions move.
const Registration records[] = {
    Record{
        .name = "diag",
        .signature = "(Tensor input, int diagonal=0, *, out) -> output",
        .results = [](const Call& c) -> Results {
          return {result(c["input"].dtype(),
                         sizes_of_diag(c.check(), c["input"], integer(c, "diagonal")))};
        },
        .launch =
            [](const Call& c) { diag(c["input"], integer(c, "diagonal"), c["output"], c.stream); },
        .backward = "diag_backward"},
    Record{.name = "diag_backward",
           .signature = "(Tensor grad_output, int diagonal, int[] input_shape, DType input_dtype) "
                        "-> grad_input",
           .results = gradient_of_input,
           .launch =
               [](const Call& c) {
                 copy_diagonal(c["grad_output"], integer(c, "diagonal"), c["grad_input"], c.stream);
               }},
    Record{.name = "rot90",
           .signature = "(Tensor input, int k=1, int[]? dims=None) -> output",
           .remark = "`dims` is (0, 1) by default.",
           .results = [](const Call& c) -> Results {
             return {result_in_order_of(
                 turned(c.check(), c["input"], integer(c, "k"), plane_of(c), false))};
           },
           .launch =
               [](const Call& c) {
                 rot90(c["input"], integer(c, "k"), plane_of(c), c["output"], c.stream);
               },
           .backward = "rot90_backward"},
    Record{.name = "rot90_backward",
           .signature = "(Tensor grad_output, int k, int[]? dims) -> grad_input",
           .results = [](const Call& c) -> Results {
             return {result_in_order_of(
                 turned(c.check(), c["grad_output"], integer(c, "k"), plane_of(c), false))};
           },
           .launch =
               [](const Call& c) {
                 rot90(c["grad_output"], -(integer(c, "k") & 3), plane_of(c), c["grad_input"],
                       c.stream);
               }},
    Record{.name = "roll",
           .signature = "(Tensor input, int[] shifts, int[]? dims=None) -> output",
           .results = [](const Call& c) -> Results {
             return {c.list("dims").empty() ? result_like(c["input"])
                                            : result_in_order_of(c["input"])};
           },
           .launch =
               [](const Call& c) {
                 roll(c["input"], c.list("shifts"), c.list("dims"), c["output"], c.stream);
               },
           .backward = "roll_backward"},
    Record{.name = "roll_backward",
           .signature = "(Tensor grad_output, int[] shifts, int[]? dims) -> grad_input",
           .results = [](const Call& c) { return Results{result_in_order_of(c["grad_output"])}; },
           .launch =
               [](const Call& c) {
                 roll_by(-1, c["grad_output"], c.list("shifts"), c.list("dims"), c["grad_input"],
                         c.stream);
               }},
    Record{.name = "select_copy",
           .signature = "(Tensor input, int dim, int index, *, out) -> output",
           .results = [](const Call& c) -> Results {
             return {
                 result(c["input"].dtype(),
                        without(c["input"].sizes(), selected_dim(c.check(), c["input"], c.dim())))};
           },
           .launch =
               [](const Call& c) {
                 select_copy(c["input"], c.dim(), integer(c, "index"), c["output"], c.stream);
               },
           .backward = "select_copy_backward"},
    Record{.name = "select_copy_backward",
           .signature = "(Tensor grad_output, int dim, int index, int[] input_shape, DType "
                        "input_dtype) -> grad_input",
           .results = gradient_of_input,
           .launch = [](const Call& c) {
             fill(c["grad_input"], false, c.stream);
             copy(c["grad_output"], slice_at(c["grad_input"], c.dim(), integer(c, "index")),
                  c.stream);
           }}};

}  // namespace
}  // namespace ops::copies

void diag(const TensorView& input, std::int64_t diagonal, const TensorView& output, Stream stream) {
  constexpr ops::Checks check("diag");
  ops::copies::check_copy(check, input, output, ops::copies::sizes_of_diag(check, input, diagonal));
  ops::copies::copy_diagonal(input, diagonal, output, stream);
}

void rot90(const TensorView& input, std::int64_t k, const Dims& dims, const TensorView& output,
           Stream stream) {
  constexpr ops::Checks check("rot90");
  const TensorView source = ops::copies::turned(check, input, k, dims);
  ops::copies::check_copy(check, input, output, source.sizes());
  copy(source, output, stream);
}

void roll(const TensorView& input, const Dims& shifts, const Dims& dims, const TensorView& output,
          Stream stream) {
  ops::copies::roll_by(1, input, shifts, dims, output, stream);
}

void select_copy(const TensorView& input, int dim, std::int64_t index, const TensorView& output,
                 Stream stream) {
  const TensorView source = ops::copies::slice_at(input, dim, index);
  ops::copies::check_copy(ops::Checks("select_copy"), source, output, source.sizes());
  copy(source, output, stream);
}

}  // namespace tiletune

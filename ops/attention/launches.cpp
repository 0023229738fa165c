#include "ops/attention/launches.h"

#include "ops/shapes.h"

namespace tiletune::ops::attending {
namespace {

// In each block: what the driver reserves, and the barriers.
constexpr std::int64_t driver_bytes = 1024;
constexpr std::int64_t barriers_bytes = 512;
// Of a job with fewer steps, the lengths differ too little to pay for zeroing a counter.
constexpr std::int64_t least_uneven_steps = 8;

std::int64_t tile_width(std::int64_t head) {
  return head <= 96 ? std::max(ceil_div(head, 32), 1L) * 32 : ceil_div(head, 64) * 64;
}

}  // namespace

Shape::Shape(const Problem& p)
    : gpu(p.gpu()),
      element(size_of(p.dtype(slot::query))),
      matrices(p.numel(slot::output) / (p.size(slot::output, -2) * p.size(slot::output, -1))),
      queries(p.size(slot::query, -2)),
      keys(p.size(slot::key, -2)),
      group(p.size(slot::query, -3) / p.size(slot::key, -3)),
      head(tile_width(p.size(slot::query, -1))),
      value_head(tile_width(p.size(slot::value, -1))),
      is_causal(p.value(slot::is_causal) != 0),
      has_mask(p.rank(slot::mask) > 1),
      mask_is_per_key(has_mask && (queries == 1 || p.stride(slot::mask, -2) == 0)),
      suits_hopper(gpu.sm == 90 && element == 2 && size_of(p.dtype(slot::mask)) <= 4),
      mask_element_(size_of(p.dtype(slot::mask))) {
  for (const int tensor : {slot::query, slot::key, slot::value, slot::grad_output}) {
    if (tensor < p.argument_count())
      suits_hopper =
          suits_hopper && p.can_map(tensor) && p.stride(tensor, -1) == 1 && p.size(tensor, -1) > 1;
  }
}

std::int64_t Shape::mask_registers(std::int64_t cols) const {
  if (mask_is_per_key && mask_element_ == 1) return ceil_div(cols, 32);
  return has_mask ? cols / (mask_is_per_key ? 8 : 4) * ceil_div(mask_element_, 2) : 0;
}

std::optional<Tiling> fitted_to_hopper(Tiling tiling, const Gpu& gpu, std::int64_t registers,
                                       std::int64_t own_bytes, std::int64_t other_bytes) {
  for (tiling.resident = tiling.warps == 4 ? 3 : 1; tiling.resident > 0; --tiling.resident) {
    // Each quarter of an SM has 512 registers for each lane, and up to four of the blocks' warps.
    const std::int64_t most = tiling.warps == 4 ? std::array{255, 168, 128}.at(tiling.resident - 1)
                              : tiling.warps == 8 ? 240
                                                  : 160;
    const std::int64_t room = (gpu.shared_bytes + driver_bytes) / tiling.resident - driver_bytes -
                              barriers_bytes - swizzle_bytes - other_bytes;
    if (registers > most || room < own_bytes) continue;
    tiling.own_stages = std::min(room / own_bytes, 2L);
    tiling.shared_bytes = swizzle_bytes + tiling.own_stages * own_bytes + other_bytes;
    return tiling;
  }
  return std::nullopt;
}

bool fits_in_shared(const Tiling& tiling, const Shape& shape) {
  const bool is_parked = shape.element > 2 || shape.gpu.sm < 80;
  return tiling.shared_bytes + (is_parked ? tiling.rows * tiling.cols * shape.element : 0) <=
         shape.gpu.shared_bytes;
}

Operand Launches::add_scratch(const Scratch& scratch) {
  plan_.scratch.push_back(scratch);
  return Operand::scratch(static_cast<int>(plan_.scratch.size()) - 1);
}

Operand Launches::nothing() { return add_scratch({DType::boolean, {0}}); }

Operand Launches::survey(const Tiling& tiling) {
  const std::int64_t rows = tiling.by_keys ? tiling.cols : tiling.rows;
  const std::int64_t cols = tiling.by_keys ? tiling.rows : tiling.cols;
  const Dims& strides = p_.strides(slot::mask);
  const int last = strides.size() - 1;
  Dims distinct = p_.sizes(slot::mask);
  for (int dim = 0; dim < last; ++dim) distinct[dim] = strides[dim] == 0 ? 1 : distinct[dim];

  // Its width is the same throughout a size class, and so is the type of its view.
  const auto in_tiles = [&](const Dims& sizes) {
    return with(with(sizes, last - 1, ceil_div(sizes[last - 1], rows)), last,
                ceil_div(next_power_of_two(shape_.keys), cols));
  };
  const Dims own = in_tiles(distinct);
  const Operand covers = add_scratch({DType::uint8, own});
  std::int64_t blocks = ceil_div(shape_.keys, cols);
  for (int dim = 0; dim < last; ++dim) blocks *= own[dim];
  add({.entry = "tiletune::attention::survey",
       .config = {{"threads", 256},
                  {"vec", 4},
                  {"rows", shape_.mask_is_per_key ? 8 : rows},
                  {"cols", cols}},
       .grid = blocks,
       .operands = {{Operand::argument(slot::mask).as_strided(distinct, strides), covers}}});

  Dims repeating = contiguous_strides(own);
  for (int dim = 0; dim < last; ++dim) repeating[dim] = strides[dim] == 0 ? 0 : repeating[dim];
  const Dims all = in_tiles(p_.sizes(slot::mask));
  return tiling.by_keys
             ? covers.as_strided(with_last_two_swapped(all), with_last_two_swapped(repeating))
             : covers.as_strided(all, repeating);
}

Launch Launches::over_scores(std::string_view entry, const Tiling& tiling, bool surveys) {
  const bool is_mapped = tiling.resident > 0;
  const auto factor = [&](int tensor, bool is_owned, std::int64_t width) {
    const Operand plain = Operand::argument(tensor);
    return is_mapped ? plain.as_tensor_map(is_owned ? tiling.rows : tiling.cols, width) : plain;
  };
  Operand mask = Operand::argument(slot::mask);
  if (shape_.has_mask && tiling.by_keys && !shape_.mask_is_per_key) {
    mask = mask.as_strided(with_last_two_swapped(p_.sizes(slot::mask)),
                           with_last_two_swapped(p_.strides(slot::mask)));
  }
  // A launch costs as much as a few steps of every SM.
  const std::int64_t steps =
      next_power_of_two(tiling.by_keys ? shape_.queries : shape_.keys) / tiling.cols;
  const std::int64_t owned = next_power_of_two(tiling.by_keys ? shape_.keys : shape_.queries);
  const bool has_covers = surveys && shape_.has_mask &&
                          (steps >= 8 || steps * ceil_div(owned, tiling.rows) * shape_.matrices >=
                                             8 * shape_.gpu.sm_count);

  const std::int64_t threads = 32 * tiling.warps;
  const std::int64_t block = !is_mapped ? threads : threads + (tiling.warps == 4 ? 32 : 128);
  return {
      .entry = fmt::format("tiletune::attention::{}", entry),
      .config = {{"rows", tiling.rows},
                 {"cols", tiling.cols},
                 {"head", shape_.head},
                 {"stages", tiling.stages},
                 {"value_head", shape_.value_head},
                 {"threads", threads},
                 {"block", block},
                 {"resident", std::max(tiling.resident, 1L)},
                 {"own_stages", tiling.own_stages},
                 {"by_keys", tiling.by_keys},
                 {"is_causal", shape_.is_causal},
                 {"has_mask", shape_.has_mask},
                 {"mask_is_per_key", shape_.mask_is_per_key},
                 {"has_covers", has_covers},
                 {"scales_first", p_.value(slot::scales_first)},
                 {"has_dropout", p_.value(slot::has_dropout)}},
      .block = block,
      .shared_bytes = tiling.shared_bytes,
      .operands = {{factor(slot::query, !tiling.by_keys, shape_.head),
                    factor(slot::key, tiling.by_keys, shape_.head),
                    factor(slot::value, tiling.by_keys, shape_.value_head), mask,
                    has_covers ? survey(tiling) : nothing(), Operand::argument(slot::device_seed),
                    Operand::argument(slot::scale), Operand::argument(slot::dropout_p),
                    Operand::argument(slot::seed), Operand::argument(slot::offset)}}};
}

void Launches::schedule(Launch& launch, const Tiling& tiling, std::int64_t matrices,
                        std::int64_t tiles, std::int64_t group, std::int64_t bytes_of_group) {
  const std::int64_t jobs = matrices * tiles;
  const std::int64_t grid =
      tiling.resident == 0 ? jobs : std::min(jobs, tiling.resident * shape_.gpu.sm_count);
  const std::int64_t walked = next_power_of_two(tiling.by_keys ? shape_.queries : shape_.keys);
  const bool is_uneven = jobs > grid && (shape_.is_causal || launch.config["has_covers"] != 0) &&
                         walked >= least_uneven_steps * tiling.cols;
  // Each half of L2 keeps its own copy of what both halves read.
  const std::int64_t groups = matrices / group;
  const std::int64_t sections =
      ceil_div(groups, std::max(shape_.gpu.l2_bytes / 3 / bytes_of_group, 1L));
  launch.grid = grid;
  launch.operands->push_back(is_uneven ? add_scratch({DType::int32, {1}, true}) : nothing());
  launch.operands->push_back(
      Operand::literal(shape_.is_causal ? ceil_div(groups, sections) * group : 1));
}

KernelSpec make_spec(std::string name, std::string_view header, std::vector<Algorithm> algorithms,
                     std::function<Plan(const Problem&)> reference) {
  return {.name = std::move(name),
          .source = fmt::format("#include <tiletune/attention/{}>", header),
          .options = {"--minimal"},
          .algorithms = std::move(algorithms),
          .reference = std::move(reference),
          // A row that averages few values is far larger than the rest, and so is its rounding.
          .tolerance_of_largest = true,
          .borrow = true};
}

}  // namespace tiletune::ops::attending

#include <bit>

#include "ops/indexing/grouped.h"

namespace tiletune::ops::indexing {
namespace {

constexpr int from_zero = indexed_dim + 1;
constexpr int input_argument = from_zero + 1;

Operand argument(int number) { return Operand::argument(number); }

bool is_in_place(const Problem& p) {
  return p.value(from_zero) == 0 && p.argument_count() <= input_argument;
}

/// What the output starts as. Kernels do not read it if that is zeros.
int start_of(const Problem& p) {
  return p.argument_count() > input_argument ? input_argument : table;
}

Launch flat_launch(const std::string& entry, const Config& c, std::int64_t elements,
                   std::vector<Operand> operands) {
  return {.entry = "tiletune::indexing::" + entry,
          .config = c,
          .grid = ceil_div(elements, flat_tile(c)),
          .operands = std::move(operands)};
}

/// For the launches that are not tuned.
Config plain_tile(std::int64_t vec, std::int64_t starts_from_zero = 0) {
  return {{"threads", 256}, {"vec", vec}, {"vectors", 1}, {"from_zero", starts_from_zero}};
}

/// Where atomics add: the output, or scratch if its type is too narrow to accumulate in.
struct Totals {
  explicit Totals(const Problem& p)
      : is_scratch(total_type(p) != p.dtype(table)),
        operand(is_scratch ? Operand::scratch(0) : argument(table)),
        strides(is_scratch ? contiguous_strides(p.sizes(table)) : p.strides(table)) {}

  bool is_scratch;
  Operand operand;
  Dims strides;
};

/// Gives the totals their starting values before `adding`, and rounds them after it.
Plan around(const Launch& adding, const Problem& p) {
  const Totals totals(p);
  const auto convert = [&](Operand from, Operand to, std::int64_t starts_from_zero) {
    const Dims dense = contiguous_strides(p.sizes(table));
    if (p.strides(table) == dense && p.strides(start_of(p)) == dense) {
      from = from.as_strided({p.numel(table)}, {1});
      to = to.as_strided({p.numel(table)}, {1});
    }
    return flat_launch("convert_all", plain_tile(4, starts_from_zero), p.numel(table), {from, to});
  };
  const Launch seed = convert(argument(start_of(p)), totals.operand, p.value(from_zero));
  if (!totals.is_scratch)
    return {.launches = is_in_place(p) ? std::vector{adding} : std::vector{seed, adding}};

  const std::vector<Scratch> scratch{{total_type(p), p.sizes(table)}};
  if (!is_in_place(p) || 8 * p.numel(index) > p.numel(table))
    return {scratch, {seed, adding, convert(totals.operand, argument(table), 0)}};

  const int dim = dim_of(p);
  const auto convert_chosen = [&](const Operand& from, const Dims& from_strides, const Operand& to,
                                  const Dims& to_strides) {
    return flat_launch("convert_chosen", plain_tile(1), p.numel(index),
                       {argument(index), origins(from, from_strides, p), origins(to, to_strides, p),
                        Operand::literal(p.size(table, dim)), Operand::literal(from_strides[dim]),
                        Operand::literal(to_strides[dim])});
  };
  return {
      scratch,
      {convert_chosen(argument(table), p.strides(table), totals.operand, totals.strides), adding,
       convert_chosen(totals.operand, totals.strides, argument(table), p.strides(table))}};
}

Plan fixed_point_plan(const Problem& p) {
  const int dim = dim_of(p);
  const Dims strides = contiguous_strides(p.sizes(table));
  const Operand size = Operand::literal(p.size(table, dim));
  const Operand stride = Operand::literal(strides[dim]);
  // The sum of all the addends that one destination can have must fit in 63 bits.
  const Operand bits =
      Operand::literal(62 - std::bit_width(static_cast<std::uint64_t>(p.size(index, dim))));

  Plan plan{
      .scratch = {{DType::int32, p.sizes(table), true}, {DType::int64, p.sizes(table), true}}};
  if (p.dtype(table) == DType::float64) plan.scratch.push_back(plan.scratch.back());
  const Operand scales = Operand::scratch(0);
  const Operand highs = Operand::scratch(1);
  const Operand lows = Operand::scratch(static_cast<int>(plan.scratch.size()) - 1);
  const auto at = [&](const Operand& scratch) { return origins(scratch, strides, p); };
  plan.launches = {
      flat_launch("find_scales", plain_tile(1), p.numel(index),
                  {argument(index), argument(values), at(scales), size, stride}),
      flat_launch(
          "add_fixed_point", plain_tile(1), p.numel(index),
          {argument(index), argument(values), at(scales), at(highs), at(lows), size, stride, bits}),
      flat_launch("round_fixed_point", plain_tile(2, p.value(from_zero)), p.numel(table),
                  {scales, highs, lows, argument(start_of(p)), argument(table), bits})};
  return plan;
}

Algorithm fixed_point() {
  return {.name = "fixed_point",
          .valid = [](const Config&, const Problem& p) { return is_floating(p.dtype(table)); },
          .prefer =
              [](const Problem& p) {
                return p.is_deterministic() ? std::optional(Config{}) : std::nullopt;
              },
          .plan = [](const Config&, const Problem& p) { return fixed_point_plan(p); }};
}

Algorithm in_shared_memory() {
  const auto slots = [](const Problem& p) { return p.numel(table) / batches(p); };
  const auto elements = [](const Problem& p) { return p.numel(index) / batches(p); };
  /// How many blocks split a batch, to make `per_sm` for each SM. 0 splits nothing.
  const auto parts = [=](const Config& c, const Problem& p) {
    return std::clamp<std::int64_t>(c["per_sm"] * p.gpu().sm_count / batches(p), 1,
                                    ceil_div(elements(p), flat_tile(c)));
  };
  const auto valid = [=](const Config& c, const Problem& p) {
    // A block should have more to add than to clear, and a lone one no more than others can take.
    const bool is_plain = c["copies"] == 1 && c["per_sm"] == 0;
    return p.rank(index) <= dim_of(p) + 2 && flat_tile_suits(c, elements(p)) &&
           (c["threads"] == 128 || flat_tile(c) <= 2 * elements(p)) &&
           (c["per_sm"] == 0 || parts(c, p) > 1) &&
           (is_plain || elements(p) / parts(c, p) >= slots(p) * c["copies"]) &&
           (c["per_sm"] != 0 || elements(p) <= 65536 || 2 * batches(p) > p.gpu().sm_count);
  };
  const auto prefer = [=](const Problem& p) -> std::optional<Config> {
    if (elements(p) < 128 || 8 * elements(p) < slots(p)) return std::nullopt;
    const bool is_split = 2 * batches(p) <= p.gpu().sm_count && elements(p) > 8192;
    return Config{{"per_sm", is_split ? 4 : 0}, {"copies", is_split && slots(p) <= 256 ? 32 : 1}};
  };
  const auto plan = [=](const Config& c, const Problem& p) {
    const bool is_split = c["per_sm"] != 0;
    const Launch launch{.entry = "tiletune::indexing::scatter_shared",
                        .config = {{"threads", c["threads"]},
                                   {"vec", c["vec"]},
                                   {"vectors", c["vectors"]},
                                   {"copies", c["copies"]},
                                   {"dim", dim_of(p)},
                                   {"is_split", is_split},
                                   {"from_zero", p.value(from_zero)}},
                        .grid = {batches(p), parts(c, p)},
                        .shared_bytes = slots(p) * c["copies"] * size_of(total_type(p)),
                        .operands = {{argument(index), argument(values), argument(start_of(p)),
                                      is_split ? Totals(p).operand : argument(table)}}};
    return is_split ? around(launch, p) : Plan{.launches = {launch}};
  };
  return {"shared",
          {{"threads", {128, 256, 512, 1024}, 512},
           {"vec", {2, 4}},
           {"vectors", {1, 2, 4}, 2},
           {"copies", {1, 8, 32}},
           {"per_sm", {0, 1, 2, 4}}},
          valid,
          prefer,
          plan};
}

Algorithm scatter_rows() {
  const auto valid = [](const Config& c, const Problem& p) {
    // Only floats have a vector atomic. Other types do better with their lanes side by side.
    const bool has_vectors = total_type(p) == DType::float32 && p.size(table, -1) % 4 == 0;
    return chooses_rows(p) && (c["vec"] == 1 || has_vectors);
  };
  const auto prefer = [](const Problem& p) { return Config{{"vec", p.gpu().sm >= 90 ? 4 : 1}}; };
  const auto plan = [](const Config& c, const Problem& p) {
    return around(row_launch("tiletune::indexing::scatter_rows", c, p,
                             {row_index(p), argument(values), Totals(p).operand}),
                  p);
  };
  return {"rows",
          {{"threads", {128, 256, 512}, 256}, {"vec", {1, 4}}, {"rows", {2, 4, 8}, 4}},
          valid,
          prefer,
          plan};
}

Algorithm scatter_flat() {
  const auto valid = [](const Config& c, const Problem& p) {
    return flat_tile_suits(c, p.numel(index));
  };
  const auto plan = [](const Config& c, const Problem& p) {
    const Totals totals(p);
    return around(
        flat_launch("scatter_flat", c, p.numel(index),
                    {argument(index), argument(values), origins(totals.operand, totals.strides, p),
                     Operand::literal(p.size(table, dim_of(p))),
                     Operand::literal(totals.strides[dim_of(p)])}),
        p);
  };
  return {.name = "flat",
          .space = {{"threads", {128, 256, 512}, 256},
                    {"vec", {1, 2, 4}, 2},
                    {"vectors", {1, 2}},
                    {"merge_runs", {1, 0}}},
          .valid = valid,
          .plan = plan};
}

Algorithm grouped() {
  Algorithm algorithm = grouped_algorithm();
  algorithm.valid = [suits_alignment = algorithm.valid](const Config& c, const Problem& p) {
    return chooses_rows(p) && dim_of(p) == 0 && p.size(table, 1) <= most_grouped_columns &&
           list_capacity(p) <= most_list_capacity &&
           std::max(p.size(index, 0), p.size(table, 0)) <= most_grouped_rows &&
           suits_alignment(c, p);
  };
  algorithm.plan = [](const Config& c, const Problem& p) {
    return grouped_plan(
        c, p, {"spill_rows", "sum_lists", {argument(values)}, {{"from_zero", p.value(from_zero)}}},
        start_of(p));
  };
  return algorithm;
}

Plan chained_plan(const Config& c, const Problem& p) {
  const std::int64_t rows = p.size(index, 0);
  const std::int64_t destinations = p.size(table, 0);
  const Operand heads = Operand::scratch(0);
  const Operand is_long = Operand::scratch(1);
  const Operand links = Operand::scratch(2);
  const Operand spilled = Operand::scratch(3);
  const Config tile =
      row_tile(c["threads"], c["vec"], 1, p).with({{"from_zero", p.value(from_zero)}});
  return {
      {{DType::int32, {destinations}, true},
       {DType::int32, {destinations + 1}, true},
       {DType::int32, {rows}},
       {total_type(p), p.sizes(table)}},
      {flat_launch("link_rows", plain_tile(1), rows, {row_index(p), heads, links}),
       over_rows("sum_chains", tile, destinations, p,
                 {heads, links, argument(values), argument(start_of(p)), argument(table), is_long,
                  spilled, Operand::literal(list_capacity(p))}),
       over_spare_rows("add_long_chains", rows, p,
                       {is_long, spilled, row_index(p), argument(values)}),
       over_spare_rows("store_long_chains", destinations, p, {is_long, spilled, argument(table)})}};
}

/// It has the choices of `grouped`, and can beat that only where the chains are short.
Algorithm chained() {
  constexpr std::int64_t longest_chain = 128;
  Algorithm algorithm = grouped();
  algorithm.name = "chained";
  algorithm.valid = [can_group = algorithm.valid](const Config& c, const Problem& p) {
    return can_group(c, p) && list_capacity(p) <= longest_chain;
  };
  algorithm.plan = chained_plan;
  return algorithm;
}

}  // namespace

KernelSpec scatter_spec(std::string_view name) {
  // A long chain of float atomics may not even match itself from one run to the next.
  const auto reference = [](const Problem& p) {
    if (is_floating(p.dtype(table))) return fixed_point_plan(p);
    return scatter_flat().plan({{"threads", 256}, {"vec", 2}, {"vectors", 1}, {"merge_runs", 1}},
                               p);
  };
  return {.name = std::string(name),
          .source = "#include <tiletune/scatter_add.cuh>",
          .options = {"--minimal"},
          .algorithms = {fixed_point(), in_shared_memory(), scatter_rows(), scatter_flat(),
                         grouped(), chained()},
          .reference = reference,
          .tolerance_of_largest = true,
          .borrow = true};
}

}  // namespace tiletune::ops::indexing

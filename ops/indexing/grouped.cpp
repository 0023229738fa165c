#include "ops/indexing/grouped.h"

namespace tiletune::ops::indexing {

Plan grouped_plan(const Config& c, const Problem& p, const RowSource& source, int start) {
  const std::int64_t rows = p.size(index, 0);
  const std::int64_t destinations = p.size(table, 0);
  const Operand counts = Operand::scratch(0);
  const Operand lists = Operand::scratch(1);
  const Operand late = Operand::scratch(2);
  const Operand spilled = Operand::scratch(3);
  const auto reading = [&](const std::string& entry, const Config& tile, std::int64_t blocks,
                           std::vector<Operand> operands) {
    operands.insert(operands.end(), source.operands.begin(), source.operands.end());
    return Launch{.entry = "tiletune::indexing::" + entry,
                  .config = tile.with(source.constants),
                  .grid = {blocks, ceil_div(p.size(table, 1), tile["cols"])},
                  .operands = std::move(operands)};
  };
  const Config late_tile = row_tile(256, 4, 4, p);
  const Config tile = row_tile(c["threads"], c["vec"], 1, p);
  return {{{DType::int32, {destinations + 1}, true},
           {DType::int32, {std::min(list_capacity(p), most_list_capacity) / 4, destinations, 4}},
           {DType::int32, {rows}},
           {total_type(p), p.sizes(table)}},
          {{.entry = "tiletune::indexing::list_rows",
            .config = {{"threads", 256}, {"vec", 1}},
            .grid = ceil_div(rows, 256),
            .operands = {{row_index(p), counts, lists, late, spilled}}},
           reading(source.spilling_entry, late_tile,
                   std::min<std::int64_t>(ceil_div(rows, late_tile["rows"]), 4L * p.gpu().sm_count),
                   {row_index(p), counts, late, spilled}),
           reading(source.summing_entry, tile, ceil_div(destinations, tile["rows"]),
                   {counts, lists, spilled, Operand::argument(start), Operand::argument(table)})}};
}

Algorithm grouped_algorithm() {
  const auto valid = [](const Config& c, const Problem& p) {
    const std::int64_t bytes = c["vec"] * size_of(p.dtype(table));
    const int widest = std::min(p.alignment(table), p.alignment(values));
    return bytes <= widest && 2 * bytes >= widest;
  };
  return {.name = "grouped",
          .space = {{"threads", {64, 128, 256}, 128}, {"vec", {1, 2, 4, 8}, 8}},
          .valid = valid};
}

}  // namespace tiletune::ops::indexing

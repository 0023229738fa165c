#include "ops/indexing/grouped.h"

namespace tiletune::ops::indexing {

Launch over_rows(const std::string& entry, const Config& tile, std::int64_t rows, const Problem& p,
                 std::vector<Operand> operands) {
  return {.entry = "tiletune::indexing::" + entry,
          .config = tile,
          .grid = {ceil_div(rows, tile["rows"]), ceil_div(p.size(table, 1), tile["cols"])},
          .operands = std::move(operands)};
}

Launch over_spare_rows(const std::string& entry, std::int64_t rows, const Problem& p,
                       std::vector<Operand> operands) {
  Launch launch = over_rows(entry, row_tile(256, 4, 4, p), rows, p, std::move(operands));
  launch.grid.x = std::min<std::int64_t>(launch.grid.x, 4L * p.gpu().sm_count);
  return launch;
}

Plan grouped_plan(const Config& c, const Problem& p, const RowSource& source, int start) {
  const std::int64_t rows = p.size(index, 0);
  const std::int64_t destinations = p.size(table, 0);
  const Operand counts = Operand::scratch(0);
  const Operand lists = Operand::scratch(1);
  const Operand late = Operand::scratch(2);
  const Operand spilled = Operand::scratch(3);
  const auto reading = [&](Launch launch) {
    launch.config = launch.config.with(source.constants);
    std::ranges::copy(source.operands, std::back_inserter(launch.operands.value()));
    return launch;
  };
  const Config tile = row_tile(c["threads"], c["vec"], 1, p);
  return {{{DType::int32, {destinations + 1}, true},
           {DType::int32, {std::min(list_capacity(p), most_list_capacity) / 4, destinations, 4}},
           {DType::int32, {rows}},
           {total_type(p), p.sizes(table)}},
          {{.entry = "tiletune::indexing::list_rows",
            .config = {{"threads", 256}, {"vec", 1}},
            .grid = ceil_div(rows, 256),
            .operands = {{row_index(p), counts, lists, late, spilled}}},
           reading(over_spare_rows(source.spilling_entry, rows, p,
                                   {row_index(p), counts, late, spilled})),
           reading(over_rows(
               source.summing_entry, tile, destinations, p,
               {counts, lists, spilled, Operand::argument(start), Operand::argument(table)}))}};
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

// The gather, product and scatter of a graph network, which torch.compile's back end takes as one.

#include "ops/fill.h"
#include "ops/indexing/grouped.h"
#include "ops/record/record.h"
#include "ops/staging.h"

namespace tiletune::ops::indexing {
namespace {

/// They follow the output, the destinations and the table, which stand where a scatter's do.
enum : int { sources_argument = values + 1, weights_argument };

KernelSpec messages_spec() {
  Algorithm algorithm = grouped_algorithm();
  algorithm.plan = [](const Config& c, const Problem& p) {
    return grouped_plan(
        c, p,
        {"spill_messages",
         "sum_messages",
         {Operand::argument(values), Operand::argument(sources_argument),
          Operand::argument(weights_argument)},
         {{"from_zero", 1}, {"per_weight", p.size(table, 1) / p.size(weights_argument, 1)}}},
        table);
  };
  return {.name = "sum_messages",
          .source = "#include <tiletune/sum_messages.cuh>",
          .options = {"--minimal"},
          .algorithms = {algorithm},
          .tolerance_of_largest = true,
          .borrow = true};
}

/// How many elements a row has, all dimensions but the first together.
std::int64_t row_length(const TensorView& tensor) {
  return TensorView(nullptr, tensor.dtype(), without(tensor.sizes(), 0)).numel();
}

Results message_sums(const Call& c) {
  const TensorView& rows = c["table"];
  c.check().is_float("table", rows);
  if (rows.rank() < 2 || row_length(rows) == 0 || row_length(rows) > most_grouped_columns)
    c.check().fail("the table's rows must have from 1 to {} elements", most_grouped_columns);
  c.check().has_sizes("sources", c["sources"], {c["destinations"].numel()});
  const auto count = c.get<std::int64_t>("count");
  if (std::max(count, c["sources"].numel()) > most_grouped_rows)
    c.check().fail("it takes at most {} edges and nodes", most_grouped_rows);
  return {result(rows.dtype(), with(rows.sizes(), 0, count))};
}

void sum_messages(const Call& c) {
  const std::int64_t edges = c["sources"].numel();
  const std::int64_t columns = row_length(c["table"]);
  if (edges == 0) return fill(c["output"], 0, c.stream);
  const auto as_matrix = [&](const TensorView& tensor) {
    return Staged::input(tensor, {tensor.size(0), row_length(tensor)}, c.stream);
  };
  const TensorView& destinations = c["destinations"];
  static const Kernel& kernel = *new Kernel(messages_spec());
  kernel(
      c.stream, out(as_matrix(c["output"])),
      in(destinations.as_strided({edges, columns}, {destinations.stride(0), 0})),
      in(as_matrix(c["table"])), in(c["sources"]),
      in(as_matrix(c.optional("weights").value_or(TensorView(nullptr, DType::boolean, {0, 1})))));
}

// Row n of the output, which has `count` rows, is the sum of table[sources[e]] * weights[e] over
// the edges e whose destination is n. The weights have the table's sizes after the first, or the
// leading ones of those and then ones.
const Registration sum_messages_record({
    .name = "sum_messages",
    .signature = "(Tensor table, Tensor sources, Tensor destinations, Tensor? weights, int count) "
                 "-> output",
    .results = message_sums,
    .launch = sum_messages,
    .has_own_function = true,
});

}  // namespace
}  // namespace tiletune::ops::indexing

// What the plans of attention's passes have in common.
#pragma once

#include <string>
#include <string_view>

#include "ops/attention/operands.h"
#include "tiletune/kernel.h"

namespace tiletune::ops::attending {

// What `aligned_shared` needs to spare.
inline constexpr std::int64_t swizzle_bytes = 1024;

struct Shape {
  explicit Shape(const Problem& p);

  const Gpu& gpu;
  std::int64_t element;
  std::int64_t matrices, queries, keys;
  /// How many of the queries' heads share one of the keys'.
  std::int64_t group;
  /// The widths of the tiles that hold a head of the queries, and of the values.
  std::int64_t head, value_head;
  bool is_causal, has_mask, mask_is_per_key;
  /// Whether Hopper's plans can take it.
  bool suits_hopper;

  /// The registers in which a thread waits for the mask of a tile that is so wide.
  std::int64_t mask_registers(std::int64_t cols) const;

 private:
  std::int64_t mask_element_;
};

/// How one launch cuts up the scores. A block owns `rows` queries, or keys, and walks through the
/// others `cols` at a time.
struct Tiling {
  std::int64_t warps, rows, cols, stages;
  bool by_keys = false;
  /// The rest is for Hopper's plans. So many blocks share an SM, or 0 if the plan is portable.
  std::int64_t resident = 0;
  /// For the tiles that a block owns, so that the next job's can be on their way.
  std::int64_t own_stages = 1;
  std::int64_t shared_bytes = 0;
};

/// Completes a tiling for Hopper, whose threads need so many registers, and whose blocks so many
/// bytes for each job's own tiles and for the rest. Returns nothing if they do not fit.
std::optional<Tiling> fitted_to_hopper(Tiling tiling, const Gpu& gpu, std::int64_t registers,
                                       std::int64_t own_bytes, std::int64_t other_bytes);

/// Whether a portable launch fits, with the static shared memory through which a tile of weights
/// passes on its way to a product that the tensor cores cannot do.
bool fits_in_shared(const Tiling& tiling, const Shape& shape);

class Launches {
 public:
  Launches(const Problem& p, const Shape& shape) : p_(p), shape_(shape) {}

  Operand add_scratch(const Scratch& scratch);
  void add(Launch launch) { plan_.launches.push_back(std::move(launch)); }

  /// A launch with the parameters that the kernels over scores begin with, up to `offset`. With
  /// `surveys`, one that finds the mask's hidden tiles may go before it.
  Launch over_scores(std::string_view entry, const Tiling& tiling, bool surveys = true);
  /// Gives that a grid for so many jobs, and its `counter` and `section`. The jobs of each `group`
  /// of matrices read the same bytes.
  void schedule(Launch& launch, const Tiling& tiling, std::int64_t matrices, std::int64_t tiles,
                std::int64_t group, std::int64_t bytes_of_group);

  /// For a parameter that this launch does not use.
  Operand nothing();

  Plan finish() { return std::move(plan_); }

 private:
  Operand survey(const Tiling& tiling);

  const Problem& p_;
  const Shape& shape_;
  Plan plan_;
};

/// A kernel of kernel_templates/attention/.
KernelSpec make_spec(std::string name, std::string_view header, std::vector<Algorithm> algorithms,
                     std::function<Plan(const Problem&)> reference);

}  // namespace tiletune::ops::attending

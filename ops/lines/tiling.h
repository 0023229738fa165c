// A problem of lines, and the tiles that can cover it.
#pragma once

#include "ops/lines/plans.h"

namespace tiletune::ops::lines {

/// What the rules need of a call that `arrange` made.
struct Shape {
  Shape(const Task& task, const Problem& p);

  bool is_rows() const { return axis == 1; }
  bool suits_vec(std::int64_t vec) const;
  std::int64_t usual_vec() const;
  /// That a thread may hold.
  std::int64_t most_elements() const;

  LineWork work;
  int axis;
  int row_dims;
  bool in_phase;
  /// The arguments before the keyed ones.
  int operands;

  /// There are `count` lines of `length` elements.
  std::int64_t length = 1;
  std::int64_t count = 1;
  std::int64_t element_bytes;

  /// The widest vectors that lie aligned and whole in every row, and the widest that are of use.
  std::int64_t whole_vec = 1;
  std::int64_t ragged_vec = 1;
  /// Where columns count through several dimensions, what divides the last size and is too small
  /// for a tensor's `Layout` to tell, as 4 is of a plane of 14 x 14.
  std::int64_t short_multiple = 1;

  /// For each element of a tile that a thread holds.
  std::int64_t registers;
  std::int64_t summary_bytes;
};

struct Tiling {
  /// `blocks` tiles cover a line, and a thread holds `repeats` times about `each` elements.
  static Tiling held(const Shape& shape, const Config& c, std::int64_t blocks = 1);
  /// `width` threads lie side by side on different lines, and each has `each` elements.
  static Tiling streamed(const Shape& shape, const Config& c, std::int64_t width);

  /// For the launch that joins the summaries that these tiles leave.
  Tiling finishing() const;

  /// Whether it fits a block's registers and shared memory, and wastes few threads or sectors.
  bool is_sound() const;

  /// The tiles along a line, and those across the lines.
  std::int64_t tiles() const;
  std::int64_t groups() const { return ceil_div(shape.count, lines); }

  std::int64_t parked_bytes() const { return parked * extent * lines * shape.summary_bytes; }

  /// The members of `Config` that describe the tile.
  Config config() const;

  const Shape& shape;
  std::int64_t threads;
  std::int64_t vec;
  /// The threads along a line. With none, there is no such tile.
  std::int64_t along;
  /// The tile is `extent` elements of each of `lines` lines.
  std::int64_t extent;
  std::int64_t lines;
  /// What a thread would hold if the length were a power of two.
  std::int64_t elements;
  bool is_held;
  /// How many more tiles a block holds, in shared memory.
  std::int64_t parked = 0;
};

}  // namespace tiletune::ops::lines

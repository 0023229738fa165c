#include "ops/lines/plans.h"

#include "ops/lines/launches.h"

namespace tiletune::ops::lines {
namespace {

using namespace tiletune::lines;
using Preference = std::optional<Config>;

constexpr std::int64_t line_bytes = 128;

/// The rules of one algorithm, in terms of a problem's shape.
struct Rules {
  std::string name;
  std::vector<Parameter> space;
  Tiling (*tiling)(const Shape&, const Config&);
  /// How many blocks share a line, or 0 if the candidate is not valid.
  std::function<std::int64_t(const Tiling&, const Config&, const Gpu&)> parts;
  Preference (*prefer)(const Shape&, const Gpu&);
  /// One for each launch.
  std::vector<Stage> stages;
};

Parameter vec_parameter() { return {"vec", {1, 2, 4, 8}, 8}; }

/// How many elements of a row in memory a tile should span: a cache line's worth, if there are so
/// many.
std::int64_t usual_span(const Shape& s, std::int64_t bytes = line_bytes) {
  return std::min(bytes / s.element_bytes, next_power_of_two(s.is_rows() ? s.length : s.count));
}

/// The elements of the narrowest tile that holds whole lines and coalesces well.
std::int64_t held_elements(const Shape& s) {
  return next_power_of_two(s.length) * (s.is_rows() ? 1 : usual_span(s, line_bytes / 2));
}

/// The most that a block can hold while it leaves room on its SM for another.
std::int64_t block_capacity(const Shape& s) {
  return s.work == LineWork::reduce ? 4096 : 16384 / s.registers;
}

/// Of the candidates that have a choice, those with few elements or few threads cannot keep enough
/// loads in flight.
bool is_busy(const Tiling& t) {
  const std::int64_t most = next_power_of_two(t.shape.length) * (t.shape.is_rows() ? 1 : t.vec);
  const bool is_large = t.shape.length * t.shape.count >= 1 << 20;
  return t.elements >= std::min<std::int64_t>(most, is_large ? 8 : 4) &&
         (t.threads >= 128 || t.groups() == 1);
}

/// Rows gain nothing from sharing a large block, and wait for each other at its barriers.
bool is_crowded(const Tiling& t) {
  return t.shape.is_rows() && t.threads > std::max<std::int64_t>(t.along, 256);
}

/// Several short lines to a warp, or a line to a block, in registers.
Rules in_a_block() {
  const auto prefer = [](const Shape& s, const Gpu& gpu) -> Preference {
    const std::int64_t stretch = gpu.cluster_blocks > 1 || s.work == LineWork::reduce ? 1 : 2;
    if (held_elements(s) > stretch * block_capacity(s)) return std::nullopt;
    // A small problem is spread thinly, to use more of the GPU.
    const bool is_small = s.length * s.count < gpu.sm_count * 2048;
    // The fewer threads a long row has, the less they spend on exchanging its summary.
    const bool is_long = s.work != LineWork::reduce && s.is_rows() && s.length > 512;
    const std::int64_t wanted = is_small ? 8 : is_long && s.registers == 1 ? 32 : 16;
    const std::int64_t vec = s.usual_vec();
    const std::int64_t most = next_power_of_two(s.length) * vec / (s.is_rows() ? usual_span(s) : 1);
    const std::int64_t each = std::max({std::min(wanted, most), held_elements(s) / 512, vec});
    const std::int64_t least_threads = each == 32 && s.is_rows() ? 128 : 256;
    return Config{{"threads", std::max(held_elements(s) / each, least_threads)},
                  {"vec", vec},
                  {"each", each},
                  {"repeats", wanted / each}};
  };
  return {"block",
          {{"threads", {32, 64, 128, 256, 512, 1024}, 1024},
           vec_parameter(),
           {"each", {1, 2, 4, 8, 16, 32}, 32},
           {"repeats", {1, 2, 4, 8}}},
          [](const Shape& s, const Config& c) { return Tiling::held(s, c); },
          [](const Tiling& t, const Config& c, const Gpu&) -> std::int64_t {
            const bool may_repeat = t.along <= 32 && t.elements <= 16;
            return is_busy(t) && !is_crowded(t) && (c["repeats"] == 1 || may_repeat) ? 1 : 0;
          },
          prefer,
          {together}};
}

/// A line in the registers of a cluster of up to `blocks`.
Rules in_a_cluster() {
  const auto prefer = [](const Shape& s, const Gpu&) -> Preference {
    const std::int64_t blocks =
        std::clamp<std::int64_t>(2 * held_elements(s) / block_capacity(s), 2, 8);
    const bool has_room = 64 * s.length <= s.most_elements() * next_power_of_two(s.length);
    const std::int64_t each = (has_room ? 64 : 32) / s.registers;
    return Config{{"threads", held_elements(s) / blocks / each},
                  {"vec", s.usual_vec()},
                  {"each", each},
                  {"blocks", blocks}};
  };
  return {"cluster",
          {{"threads", {128, 256, 512, 1024}},
           vec_parameter(),
           {"each", {8, 16, 32, 64}},
           {"blocks", {2, 4, 8}},
           {"prefetches", {0, 1}}},
          [](const Shape& s, const Config& c) { return Tiling::held(s, c, c["blocks"]); },
          [](const Tiling& t, const Config&, const Gpu& gpu) {
            const Shape& s = t.shape;
            const std::int64_t least = s.count < 2 * gpu.sm_count ? 4096 : block_capacity(s) / 2;
            const bool is_long = s.is_rows() ? t.lines == 1 && s.length > least : t.extent >= 64;
            return is_long && t.lines <= 128 && t.tiles() > 1 ? t.tiles() : 0;
          },
          prefer,
          {together}};
}

/// A long row in as many blocks as it takes.
Rules with_look_back() {
  return {"look_back",
          {{"threads", {128, 256, 512}, 256},
           vec_parameter(),
           {"each", {16, 32}, 16},
           {"parked", {0, 1, 2}, 2}},
          [](const Shape& s, const Config& c) {
            Tiling tiling = Tiling::streamed(s, c, 1);
            tiling.is_held = true;
            tiling.parked = c["parked"];
            return tiling;
          },
          [](const Tiling& t, const Config&, const Gpu& gpu) {
            const std::int64_t parts = ceil_div(t.tiles(), 1 + t.parked);
            const bool is_long = t.shape.is_rows() && t.shape.length > 8192 && parts > 1;
            return is_long && parts <= 1 << 20 && 2 * t.parked_bytes() <= gpu.shared_bytes ? parts
                                                                                           : 0;
          },
          [](const Shape& s, const Gpu&) -> Preference { return Config{{"vec", s.usual_vec()}}; },
          {looking_back}};
}

Parameter widths() { return {"width", {1, 2, 4, 8, 16, 32}, 8}; }

std::vector<Parameter> streaming_space(Parameter sharing) {
  return {{"threads", {256, 512, 1024}, 512},
          vec_parameter(),
          {"each", {8, 16, 32}, 16},
          widths(),
          std::move(sharing)};
}

Tiling streamed(const Shape& s, const Config& c) { return Tiling::streamed(s, c, c["width"]); }

Config usual_stream(const Shape& s) {
  const std::int64_t vec = s.usual_vec();
  const bool stays_packed = s.work == LineWork::reduce && s.element_bytes < 4;
  return {{"threads", 512},
          {"vec", vec},
          {"each", (stays_packed ? 32 : 16) / s.registers},
          {"width", s.is_rows() ? 1 : std::clamp<std::int64_t>(usual_span(s) / vec, 1, 32)}};
}

/// Lines that a block could hold are worth streaming only to reduce them. A row has the whole
/// block, or a warp if it is short; columns are read in 64 to 512 bytes.
bool is_worth_streaming(const Tiling& t, std::int64_t parts) {
  const Shape& s = t.shape;
  const bool suits_lines = s.is_rows()
                               ? t.lines == 1 || (t.along == 32 && parts == 1 && s.length <= 8192)
                               : t.lines >= std::min(usual_span(s, line_bytes / 2), 32 * t.vec);
  return suits_lines && t.tiles() >= std::max<std::int64_t>(parts, 2) &&
         (s.work == LineWork::reduce || 2 * held_elements(s) > block_capacity(s));
}

/// A block, or a cluster, walks along its lines.
Rules streaming() {
  const auto prefer = [](const Shape& s, const Gpu& gpu) -> Preference {
    const Config usual = usual_stream(s);
    const std::int64_t blocks =
        next_power_of_two(ceil_div(gpu.sm_count, streamed(s, usual).groups()));
    if (blocks > gpu.cluster_blocks) return std::nullopt;
    return usual.with({{"blocks", blocks}});
  };
  return {"stream",
          streaming_space({"blocks", {1, 2, 4, 8}, 8}),
          streamed,
          [](const Tiling& t, const Config& c, const Gpu& gpu) {
            const bool is_needed =
                c["blocks"] == 1 ||
                (t.groups() * c["blocks"] <= 16 * gpu.sm_count && t.lines <= 128);
            // A split would put more of the GPU to work.
            const bool is_starved =
                2 * t.groups() * c["blocks"] < gpu.sm_count && t.tiles() > 8 * c["blocks"];
            return is_needed && !is_starved && is_worth_streaming(t, c["blocks"]) ? c["blocks"] : 0;
          },
          prefer,
          {together}};
}

/// Few long lines are split to make `per_sm` blocks for each SM, and a further launch joins them.
Rules splitting(const Task& task) {
  std::vector<Stage> stages(task.passes ? task.passes->rounds : 1, summarizing);
  stages.push_back(task.work == LineWork::reduce ? finishing : resuming);
  const auto parts = [](const Tiling& t, const Config& c, const Gpu& gpu) {
    const std::int64_t wanted = std::max<std::int64_t>(c["per_sm"] * gpu.sm_count / t.groups(), 1);
    const std::int64_t count = ceil_div(t.tiles(), ceil_div(t.tiles(), wanted));
    // A smaller `per_sm` may give a block to each tile already.
    const bool is_repeat = c["per_sm"] > 1 && wanted >= 2 * t.tiles();
    return count > 1 && !is_repeat && is_worth_streaming(t, count) ? count : 0;
  };
  return {"split",
          streaming_space({"per_sm", {1, 2, 4, 8}, 2}),
          streamed,
          parts,
          [](const Shape& s, const Gpu&) -> Preference { return usual_stream(s); },
          stages};
}

/// Rows that are too long to hold well are read twice, the second time from L2. The first reading
/// is ahead of the second by a row, and by `lead` times the bytes that memory has in flight.
Rules with_trailing_blocks() {
  return {"trail",
          {{"threads", {128, 256, 512}, 256},
           vec_parameter(),
           {"each", {16, 32}, 32},
           {"lead", {0, 1, 2, 4}, 2}},
          [](const Shape& s, const Config& c) { return Tiling::streamed(s, c, 1); },
          [](const Tiling& t, const Config&, const Gpu& gpu) {
            const Shape& s = t.shape;
            const bool is_long =
                s.is_rows() && 2 * s.length > gpu.cluster_blocks * block_capacity(s);
            return is_long && s.count > 1 && t.tiles() > 1 && t.tiles() <= 4 * t.threads ? t.tiles()
                                                                                         : 0;
          },
          [](const Shape&, const Gpu&) -> Preference { return std::nullopt; },
          {trailing}};
}

/// A kernel that needs no total gives each tile a block.
Rules in_tiles() {
  return {"tiles",
          {{"threads", {256, 512}}, vec_parameter(), {"each", {8, 16, 32}, 16}, widths()},
          [](const Shape& s, const Config& c) {
            Tiling tiling = streamed(s, c);
            tiling.is_held = true;
            return tiling;
          },
          [](const Tiling& t, const Config&, const Gpu&) {
            return is_worth_streaming(t, 1) && t.tiles() < 1 << 27 ? t.tiles() : 0;
          },
          [](const Shape& s, const Gpu&) -> Preference { return usual_stream(s); },
          {resuming}};
}

/// The same plans with `per_sm` blocks for each SM, which walk through the groups of rows.
Rules walking(Rules rules) {
  rules.name = "walking_" + rules.name;
  std::erase_if(rules.space, [](const Parameter& p) { return p.name == "prefetches"; });
  rules.space.push_back({"per_sm", {1, 2, 3, 4, 6, 8}, 2});
  rules.space.push_back({"looks_ahead", {1, 0}});
  rules.parts = [parts = rules.parts](const Tiling& t, const Config& c, const Gpu& gpu) {
    const std::int64_t blocks = t.shape.is_rows() ? parts(t, c, gpu) : 0;
    // With no more groups than blocks, nothing is walked, and these choices change nothing.
    const bool is_repeat = t.groups() * blocks <= gpu.sm_count
                               ? c["per_sm"] > 1 || c["looks_ahead"] == 0
                               : t.groups() * blocks <= gpu.sm_count * (c["per_sm"] - 1);
    return is_repeat || c["per_sm"] * t.threads > 2048 ? 0 : blocks;
  };
  return rules;
}

Algorithm make_algorithm(const std::string& entry, const Task& task, const Rules& rules) {
  const auto valid = [=](const Config& c, const Problem& p) {
    const Shape shape(task, p);
    const Tiling tiling = rules.tiling(shape, c);
    return tiling.is_sound() && rules.parts(tiling, c, p.gpu()) > 0;
  };
  const auto plan = [=](const Config& c, const Problem& p) {
    const Shape shape(task, p);
    const Tiling tiling = rules.tiling(shape, c);
    return make_plan(entry, task, c, p, tiling, rules.parts(tiling, c, p.gpu()), rules.stages);
  };
  return {rules.name, rules.space, valid,
          [=](const Problem& p) { return rules.prefer(Shape(task, p), p.gpu()); }, plan};
}

/// Without walking, a sum across the lines needs scratch as large as the tensor. So such plans are
/// left out of a large problem that a block can walk through.
void yield_to_walking(Algorithm& algorithm, const Task& task) {
  algorithm.valid = [valid = algorithm.valid, task](const Config& c, const Problem& p) {
    const Shape s(task, p);
    const bool can_walk = s.is_rows() && held_elements(s) * s.registers <= 32768;
    return (!can_walk || s.length * s.count < 1 << 20) && valid(c, p);
  };
}

}  // namespace

bool is_set_by_plans(std::string_view member) {
  constexpr std::array members{
      "threads",  "vec",   "rows",   "cols",        "across",  "stacked",      "shifted",
      "unmasked", "held",  "parked", "interleaved", "axis",    "row_dims",     "summary_bytes",
      "work",     "ahead", "stage",  "blocks",      "padding", "last_multiple"};
  return std::ranges::find(members, member) != members.end();
}

std::vector<Algorithm> algorithms_for(const std::string& entry, const Task& task) {
  std::vector<Algorithm> algorithms;
  const bool sums_places = task.passes && !task.passes->place_sums.empty();
  const bool has_totals = !task.passes || task.passes->rounds > 0;
  if (sums_places) algorithms.push_back(make_algorithm(entry, task, walking(in_a_block())));
  if (sums_places && has_totals)
    algorithms.push_back(make_algorithm(entry, task, walking(in_a_cluster())));

  const auto add = [&](const Rules& rules) {
    algorithms.push_back(make_algorithm(entry, task, rules));
    if (sums_places) yield_to_walking(algorithms.back(), task);
  };
  add(in_a_block());
  if (!has_totals) {
    add(in_tiles());
    return algorithms;
  }
  if (task.work != LineWork::reduce) add(in_a_cluster());
  if (task.work == LineWork::scan) add(with_look_back());
  add(streaming());
  add(splitting(task));
  if (task.work == LineWork::map && !task.passes) add(with_trailing_blocks());
  return algorithms;
}

}  // namespace tiletune::ops::lines

#include "ops/pool/places.h"

#include <numeric>

#include "ops/shapes.h"

namespace tiletune::ops::pool {
namespace {

constexpr std::int64_t max_grid_y = 65535;
// More loads than these in one thread gain nothing, and are slow to compile.
constexpr std::int64_t most_loads = 72;

// As in kernel_templates/pool/places.cuh.
enum class Order : std::uint8_t { along_positions, along_planes, turned, flat };

/// A candidate's tile, and what all the tiles cover.
struct Cover {
  Cover(const Places& places, Order way, const Config& given, const Problem& p)
      : order(way),
        c(given.with({{"channels", given.find("channels").value_or(1)}})),
        extent(places.extent(c, p)) {
    extent[1] /= c["channels"];
    const std::int64_t all = c["threads"] * c["each"];
    tile_planes = order == Order::along_positions ? all / c["positions"] : c["planes"];
    tile_positions = order == Order::along_positions ? c["positions"] : all / c["planes"];
  }

  std::int64_t planes() const { return extent[0] * extent[1]; }
  std::int64_t positions() const { return extent[2] * extent[3] * extent[4]; }

  Order order;
  Config c;
  Dims extent;
  std::int64_t tile_planes, tile_positions;
};

Plan plan_of(const Places& places, const Cover& cover, const Problem& p) {
  const std::int64_t plane_tiles = ceil_div(cover.planes(), cover.tile_planes);
  const std::int64_t layers = ceil_div(plane_tiles, max_grid_y);
  Launch launch{.config = {{"threads", cover.c["threads"]},
                           {"planes", cover.tile_planes},
                           {"positions", cover.tile_positions},
                           {"channels", cover.c["channels"]},
                           {"order", static_cast<int>(cover.order)},
                           {"dense", 0}},
                .grid = {ceil_div(cover.positions(), cover.tile_positions),
                         ceil_div(plane_tiles, layers), layers},
                .operands = {{Operand::argument(0).as_strided(cover.extent, {0, 0, 0, 0, 0})}}};
  places.complete(launch, cover.c, p);
  return {.launches = {launch}};
}

bool has_few_loads(const Places& places, const Config& c, const Problem& p) {
  const std::int64_t vectors = ceil_div(c.find("channels").value_or(1), 4);
  return c["each"] == 1 || c["each"] * places.loads(c, p) * vectors <= most_loads;
}

Algorithm algorithm_of(const Places& places, std::string name, Order order,
                       std::vector<Parameter> space, bool (*suits)(const Cover&, const Problem&)) {
  space.insert(space.end(), places.space.begin(), places.space.end());
  const auto valid = [=](const Config& c, const Problem& p) {
    const Cover cover(places, order, c, p);
    return has_few_loads(places, cover.c, p) && suits(cover, p) &&
           (!places.valid || places.valid(cover.c, p));
  };
  return {.name = std::move(name),
          .space = std::move(space),
          .valid = valid,
          .plan = [=](const Config& c, const Problem& p) {
            return plan_of(places, Cover(places, order, c, p), p);
          }};
}

bool is_channels_last(const Problem& p, std::int64_t least) {
  return p.stride(0, 1) == 1 && p.size(0, 1) >= least;
}

}  // namespace

Algorithm along_positions(const Places& places) {
  Algorithm algorithm = algorithm_of(
      places, "planes", Order::along_positions,
      {{"threads", {128, 256}},
       {"each", {1, 2, 4, 8}, 4},
       {"positions", {4, 32, 64, 128, 256, 1024}}},
      [](const Cover& cover, const Problem&) {
        return cover.tile_planes >= 1 &&
               (cover.tile_positions == 4
                    ? cover.positions() <= 16
                    : cover.tile_positions <= next_power_of_two(cover.positions())) &&
               (cover.c["each"] == 1 || cover.tile_planes <= next_power_of_two(cover.planes()));
      });
  algorithm.prefer = [places](const Problem& p) {
    Config usual{{"channels", 1}};
    for (const Parameter& own : places.space)
      usual.set(own.name, own.default_value.value_or(own.values[0]));
    const Dims extent = places.extent(usual, p);
    const std::int64_t positions = extent[2] * extent[3] * extent[4];
    return Config{{"positions", next_power_of_two(std::min<std::int64_t>(positions / 8, 128))}};
  };
  return algorithm;
}

Algorithm along_channels(const Places& places) {
  return algorithm_of(
      places, "channels", Order::along_planes,
      {{"threads", {128, 256}, 256},
       {"each", {1, 2, 4}},
       {"planes", {4, 8, 16, 32}, 16},
       {"channels", {1, 2, 4, 8}, 8}},
      [](const Cover& cover, const Problem& p) {
        const std::int64_t channels = cover.c["channels"];
        const std::int64_t bytes = channels * size_of(p.dtype(0));
        // Narrow vectors are for when wider ones cannot be had.
        const bool is_too_narrow = bytes < 4 && has_channel_vectors(p, 2 * channels);
        return is_channels_last(p, 4) && has_channel_vectors(p, channels) && bytes <= 16 &&
               !is_too_narrow &&
               cover.tile_planes <= std::max(next_power_of_two(cover.extent[1]), 4L);
      });
}

Algorithm turned(const Places& places) {
  return algorithm_of(
      places, "turned", Order::turned,
      {{"threads", {128, 256}, 256}, {"each", {1, 2, 4, 8}, 4}, {"planes", {8, 32}, 32}},
      [](const Cover& cover, const Problem& p) {
        return is_channels_last(p, 8) && cover.tile_planes <= next_power_of_two(cover.planes());
      });
}

Algorithm across_planes(const Places& places, const std::function<bool(const Problem&)>& is_dense) {
  const auto valid = [=](const Config& c, const Problem& p) {
    return is_dense(p) && has_few_loads(places, c, p);
  };
  const auto plan = [=](const Config& c, const Problem& p) {
    const std::int64_t tile = c["threads"] * c["each"];
    const Dims extent = places.extent(c, p);
    Launch launch{
        .config = {{"threads", c["threads"]},
                   {"positions", tile},
                   {"order", static_cast<int>(Order::flat)}},
        .grid = ceil_div(std::reduce(extent.begin(), extent.end(), 1L, std::multiplies{}), tile)};
    places.complete(launch, c, p);
    return Plan{.launches = {launch}};
  };
  return {.name = "flat",
          .space = {{"threads", {128, 256}}, {"each", {1, 2, 4, 8}}},
          .valid = valid,
          .plan = plan};
}

bool has_channel_vectors(const Problem& p, std::int64_t channels) {
  for (int i = 0; channels > 1 && i < p.argument_count(); ++i) {
    if (!p.is_tensor(i) || p.rank(i) != 5) continue;
    if (p.stride(i, 1) != 1 || p.size(i, 1) % channels != 0 ||
        p.alignment(i) < std::min<std::int64_t>(channels * size_of(p.dtype(i)), 16))
      return false;
  }
  return true;
}

TensorView as_volumes(TensorView tensor, int dims) {
  if (tensor.rank() == dims + 1) tensor = unsqueezed(tensor, 0);
  while (tensor.rank() < 5) tensor = unsqueezed(tensor, 2);
  return tensor;
}

void check_volumes(const Checks& check, int dims, std::string_view name, const TensorView& input) {
  const bool has_rank = input.rank() == dims + 1 || input.rank() == dims + 2;
  if (!has_rank || std::count(input.sizes().end() - dims - 1, input.sizes().end(), 0) > 0) {
    check.fail(
        "{} has sizes {}, and needs {} or {} dimensions, of which only the batch may be empty",
        name, to_string(input.sizes()), dims + 1, dims + 2);
  }
}

void check_pair(const Checks& check, int dims, std::string_view input_name, const TensorView& input,
                std::string_view output_name, const TensorView& output) {
  check_volumes(check, dims, input_name, input);
  if (output.dtype() != input.dtype() || output.rank() != input.rank() ||
      !std::equal(input.sizes().begin(), input.sizes().end() - dims, output.sizes().begin())) {
    check.fail("{} is {}{}, and needs the type, batch and channels of {}, {}{}", output_name,
               name_of(output.dtype()), to_string(output.sizes()), input_name,
               name_of(input.dtype()), to_string(input.sizes()));
  }
}

}  // namespace tiletune::ops::pool

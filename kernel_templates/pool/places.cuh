// The engine of the pools and of depthwise convolution, which compute each place of a tensor from a
// window of another. Tensors are (batch, channel, depth, height, width), with a size of 1 for a
// side that they lack. A plane is one batch's channel, or `Config::channels` adjacent ones.
#pragma once

#include "../tile/transpose.cuh"
#include "../tile/vector.cuh"

namespace tiletune::pool {

/// Which way a warp's lanes lie. `turned` reads along the planes and writes along the positions.
/// `flat` runs on from one plane into the next.
enum Order { along_positions, along_planes, turned, flat };

template <class Index>
struct Plane {
  Index batch, channel;
  bool exists;
};

template <class Index>
struct Position {
  Index t, h, w, number;
  bool exists;
};

// Past the end, a tile repeats the last plane and position, so that its loads need no masks.
// Where the tensors are `dense`, the channel counts on through the batches.
template <int Axis, class Config, class V>
__forceinline__ auto planes_of(const V& extent, auto tile) {
  using Index = typename V::Index;
  const Index count = extent.size(0) * extent.size(1);
  const auto locate = [&](Index wanted) {
    const Index plane = min(wanted, count - 1);
    const Index batch = Config::dense ? 0 : extent.quotient(plane, 1);
    return Plane<Index>{batch, (plane - batch * extent.size(1)) * Config::channels, wanted < count};
  };
  return map(locate, coordinates<Axis, Index>(tile));
}

template <int Axis, int Dims, class V>
__forceinline__ auto positions_of(const V& extent, auto tile) {
  using Index = typename V::Index;
  const Index count = extent.size(2) * extent.size(3) * extent.size(4);
  const auto locate = [&](Index wanted) {
    const Index position = min(wanted, count - 1);
    const Index line = extent.quotient(position, 4);
    const Index t = Dims == 3 ? extent.quotient(line, 3) : 0;
    return Position<Index>{t, line - t * extent.size(3), position - line * extent.size(4), position,
                           wanted < count};
  };
  return map(locate, coordinates<Axis, Index>(tile));
}

/// For a tile of some planes by some positions.
template <class Config>
__forceinline__ void for_each_tiled_place(const Input<5> auto& extent, auto compute, auto write) {
  const auto tile = Tile<Config, Config::planes, Config::positions>::at(
      int64{program_id(2)} * program_count(1) + program_id(1), program_id(0));
  const auto visit = [&]<bool IsAlongPlanes>(auto function, const auto&... results) {
    if constexpr (IsAlongPlanes) {
      return function(planes_of<1, Config>(extent, transpose(tile)),
                      positions_of<0, Config::dims>(extent, transpose(tile)), results...);
    } else {
      return function(planes_of<0, Config>(extent, tile),
                      positions_of<1, Config::dims>(extent, tile), results...);
    }
  };
  const auto write_all = [&](const auto&... all) {
    for_each(
        [&](auto plane, auto at, const auto& result) {
          if (plane.exists && at.exists) write(plane, at, result);
        },
        all...);
  };
  const auto results = visit.template operator()<Config::order != along_positions>(
      [&](const auto&... all) { return map(compute, all...); });
  if constexpr (Config::order == turned) {
    visit.template operator()<false>(write_all, transpose(results));
  } else {
    visit.template operator()<Config::order == along_planes>(write_all, results);
  }
}

/// For `dense` tensors, with tiles that run on from one plane into the next. If the planes
/// have an odd size, this is the order in which every warp's stores start on a cache line.
template <class Config, class V>
__forceinline__ void for_each_flat_place(const V& extent, auto compute, auto write) {
  using Index = typename V::Index;
  struct Place {
    Plane<Index> plane;
    Position<Index> at;
  };
  const auto locate = [&](Index wanted) {
    const Index place = min(wanted, extent.numel() - 1);
    const Index line = extent.quotient(place, 4);
    const Index layer = extent.quotient(line, 3);
    const Index plane = Config::dims == 3 ? extent.quotient(layer, 2) : layer;
    return Place{{0, plane, true},
                 {Config::dims == 3 ? layer - plane * extent.size(2) : 0,
                  line - layer * extent.size(3), place - line * extent.size(4),
                  place - plane * extent.template numel<2>(), wanted == place}};
  };
  const auto places =
      map(locate, coordinates<0, Index>(Tile<Config, Config::positions>::at(program_id())));
  for_each(
      [&](Place place, const auto& result) {
        if (place.at.exists) write(place.plane, place.at, result);
      },
      places, map([&](Place place) { return compute(place.plane, place.at); }, places));
}

/// Calls `write(plane, position, compute(plane, position))` for this block's tile of places. The
/// sizes of `extent` count the planes and the positions. A thread computes all its places before it
/// writes any, so that their loads are in flight together.
template <class Config>
__forceinline__ void for_each_place(const Input<5> auto& extent, auto compute, auto write) {
  if constexpr (Config::order == flat) {
    for_each_flat_place<Config>(extent, compute, write);
  } else {
    for_each_tiled_place<Config>(extent, compute, write);
  }
}

/// A plane's channels at one position, as `To`. Where `exists` is false, it reads nothing and gives
/// 0.
template <int Channels, class To = void, class V>
__forceinline__ auto read_channels(const V& view, auto plane, auto t, auto h, auto w,
                                   bool exists = true) {
  using Own = Vector<ElementOf<V>, Channels>;
  using T = Conditional<is_same<To, void>, Compute<ElementOf<V>>, To>;
  Own own{};
  if (exists)
    own = Own::template load<smaller(sizeof(Own), 16)>(&view(plane.batch, plane.channel, t, h, w));
  return Vector<T, Channels>::generate([&](int k) { return own[k]; });
}

template <class V, class T, int Channels>
__forceinline__ void write_channels(const V& view, auto plane, auto t, auto h, auto w,
                                    const Vector<T, Channels>& values) {
  using Own = Vector<ElementOf<V>, Channels>;
  Own::generate([&](int k) {
    return values[k];
  }).template store<smaller(sizeof(Own), 16)>(&view(plane.batch, plane.channel, t, h, w));
}

/// Of a window: its first maximum, or its last NaN.
template <class T, class Index>
struct Winner {
  __forceinline__ void meet(T other, Index place, bool exists = true) {
    if (exists && (other > value || other != other)) *this = {other, place};
  }

  T value;
  Index index;
};

}  // namespace tiletune::pool

// The plans of the kernels on the engine of kernel_templates/pool/places.cuh.
#pragma once

#include "ops/checks.h"
#include "tiletune/kernel.h"

namespace tiletune::ops::pool {

/// What a kernel on that engine says of itself.
struct Places {
  /// The batch, the channels, and the three sides of what it computes.
  Rule<Dims> extent;
  /// How many loads one place takes.
  Rule<std::int64_t> loads;
  /// Gives the launch its entry, its further constants and its operands. It finds one operand
  /// there, which is the engine's `extent`.
  std::function<void(Launch&, const Config&, const Problem&)> complete;
  /// Further parameters, and a rule for them, which may also read `channels`.
  std::vector<Parameter> space{};
  Rule<bool> valid{};
};

/// Lanes lie along each plane, as suits contiguous tensors.
Algorithm along_positions(const Places& places);
/// Lanes lie along the channels, and take vectors of them, as suits channels-last tensors.
Algorithm along_channels(const Places& places);
/// For a channels-last first argument and contiguous results.
Algorithm turned(const Places& places);
/// Lanes run on from one plane into the next. It is only for calls whose tensors are dense, and
/// for kernels with no `space` of their own.
Algorithm across_planes(const Places& places, const std::function<bool(const Problem&)>& is_dense);

/// Whether each of a call's tensors of five dimensions has so many channels in aligned vectors.
bool has_channel_vectors(const Problem& p, std::int64_t channels);

/// A pool's tensor with `dims` sides, and perhaps no batch, as (batch, channel, depth, height,
/// width).
TensorView as_volumes(TensorView tensor, int dims);

/// Checks the rank of a pool's input, and that only its batch may be empty.
void check_volumes(const Checks& check, int dims, std::string_view name, const TensorView& input);
/// The same, and that the output has the input's type, batch and channels.
void check_pair(const Checks& check, int dims, std::string_view input_name, const TensorView& input,
                std::string_view output_name, const TensorView& output);

}  // namespace tiletune::ops::pool

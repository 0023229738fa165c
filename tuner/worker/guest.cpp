#include "tuner/worker/guest.h"

#include "tuner/basics/errors.h"

namespace tiletune::detail {
namespace {

// The share of the GPU's time that trials may take.
constexpr double gpu_time_share = 0.1;

// What a worker's context takes of a GPU's memory, with room for the code that it loads.
constexpr std::size_t context_bytes = std::size_t{640} << 20;

}  // namespace

GuestTurn::GuestTurn(const Guest& guest, Device& device, std::size_t bytes)
    : guest_(guest), device_(device), lock_(guest.worker.take_turn()) {
  if (device.gpu().sm != 0) bytes += context_bytes;
  require_free(4 * bytes);
  least_free_bytes_ = (free_bytes_ - bytes) / 2;
}

void GuestTurn::require_free(std::size_t bytes) {
  free_bytes_ = device_.free_bytes();
  next_look_ = Clock::now() + poll_interval;
  if (free_bytes_ >= bytes) return;
  if (free_bytes_ < 2 * context_bytes) guest_.worker.stop();
  throw OutOfMemory(fmt::format("trials wait for {} MiB of the GPU's memory to be free, and {} are",
                                bytes >> 20, free_bytes_ >> 20));
}

void GuestTurn::rest(double device_seconds) {
  // The time in which the trials waited for the program counts as rest.
  const Clock::time_point end =
      after(device_seconds / gpu_time_share - seconds_since(end_of_rest_));
  for (;;) {
    if (Clock::now() >= next_look_) require_free(least_free_bytes_);
    if (guest_.waiters > 0 || Clock::now() >= end) break;
    pause_for(Seconds(std::min(end, next_look_) - Clock::now()).count());
  }
  end_of_rest_ = Clock::now();
}

}  // namespace tiletune::detail

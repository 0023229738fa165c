#include "tuner/device.h"

namespace tiletune::detail {

Module& Device::module(const cache::Binary& binary) {
  const std::scoped_lock lock(modules_mutex_);
  std::unique_ptr<Module>& module = modules_[binary.checksum];
  if (!module) module = load(binary.image);
  return *module;
}

Buffer::Buffer(Device& device, std::size_t bytes) : bytes_(bytes) {
  if (bytes == 0) return;
  memory_ = {device.allocate_memory(bytes),
             [&device](void* memory) { device.free_memory(memory); }};
}

}  // namespace tiletune::detail

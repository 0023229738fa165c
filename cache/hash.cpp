#include "cache/hash.h"

#include <fmt/core.h>
#include <xxhash.h>

#include "cache/records.h"

namespace tiletune::cache {

std::string hash(std::string_view bytes) {
  const XXH128_hash_t value = XXH3_128bits(bytes.data(), bytes.size());
  return fmt::format("{:016x}{:016x}", value.high64, value.low64);
}

Binary::Binary(std::string bytes) : image(std::move(bytes)), checksum(hash(image)) {}

}  // namespace tiletune::cache

#pragma once

#include <string>
#include <string_view>

namespace tiletune::cache {

/// XXH3's 128 bits, in hexadecimal.
std::string hash(std::string_view bytes);

}  // namespace tiletune::cache

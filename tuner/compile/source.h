#pragma once

#include <map>
#include <string>
#include <vector>

#include "tiletune/kernel.h"

namespace tiletune::detail {

/// A kernel's code with every header that it includes, but the toolkit's, held in memory: what is
/// compiled is then exactly what was hashed. Includes are rewritten to the names in `headers`,
/// which do not depend on where the files were.
struct Source {
  Source() = default;
  explicit Source(const KernelSpec& spec);

  /// Whether the tile library's headers in it are those of this build.
  bool is_current() const;

  std::string text;
  std::map<std::string, std::string> headers;
  std::vector<std::string> options;
  bool macros = false;
  /// Of all the above but the options.
  std::string digest;
};

}  // namespace tiletune::detail

#pragma once

#include <nlohmann/json.hpp>

namespace tiletune::cli {

using Json = nlohmann::ordered_json;

}  // namespace tiletune::cli

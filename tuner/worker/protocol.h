// Requests and replies as MessagePack. Both sides are always the same build.
#pragma once

#include <string>

#include "tuner/trial/messages.h"

namespace tiletune::detail {

std::string encode(const Request& request);
std::string encode(const Reply& reply);
Request decode_request(const std::string& message);
Reply decode_reply(const std::string& message);

}  // namespace tiletune::detail

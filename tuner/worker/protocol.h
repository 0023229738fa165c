// Requests and replies as MessagePack. Both sides are always the same build.
#pragma once

#include <string>

#include "tuner/trial/messages.h"

namespace tiletune::detail {

struct CompileRequest {
  std::string compiler;
  std::string architecture;
  Source source;
  std::string text;
  std::vector<std::string> entries;
};

std::string encode(const CompileRequest& request);
std::string encode(const Compilation& compilation);
CompileRequest decode_compile_request(const std::string& message);
Compilation decode_compilation(const std::string& message);

std::string encode(const Request& request);
std::string encode(const Reply& reply);
Request decode_request(const std::string& message);
Reply decode_reply(const std::string& message);

}  // namespace tiletune::detail

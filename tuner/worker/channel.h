// Whole messages over a socket.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace tiletune::detail {

/// Where the worker finds its end.
inline constexpr int worker_socket = 3;

/// False if the other side is gone.
bool send_message(int socket, std::string_view message);

/// Whether a message, or the end, arrives in time.
bool wait_for_message(int socket, int milliseconds);

/// Nothing if the other side is gone.
std::optional<std::string> receive_message(int socket);

}  // namespace tiletune::detail

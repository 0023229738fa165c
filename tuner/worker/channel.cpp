#include "tuner/worker/channel.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>

namespace tiletune::detail {
namespace {

bool send_all(int socket, const void* data, std::size_t bytes) {
  for (std::size_t done = 0; done < bytes;) {
    const ssize_t sent = TEMP_FAILURE_RETRY(
        send(socket, static_cast<const char*>(data) + done, bytes - done, MSG_NOSIGNAL));
    if (sent <= 0) return false;
    done += sent;
  }
  return true;
}

bool receive_all(int socket, void* data, std::size_t bytes) {
  for (std::size_t done = 0; done < bytes;) {
    const ssize_t got =
        TEMP_FAILURE_RETRY(recv(socket, static_cast<char*>(data) + done, bytes - done, 0));
    if (got <= 0) return false;
    done += got;
  }
  return true;
}

}  // namespace

bool send_message(int socket, std::string_view message) {
  const std::uint64_t size = message.size();
  return send_all(socket, &size, sizeof(size)) && send_all(socket, message.data(), message.size());
}

bool wait_for_message(int socket, int milliseconds) {
  pollfd event{socket, POLLIN, 0};
  return poll(&event, 1, milliseconds) > 0;
}

std::optional<std::string> receive_message(int socket) {
  std::uint64_t size = 0;
  if (!receive_all(socket, &size, sizeof(size))) return std::nullopt;
  std::string message(size, '\0');
  if (!receive_all(socket, message.data(), size)) return std::nullopt;
  return message;
}

}  // namespace tiletune::detail

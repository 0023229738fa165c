#pragma once

#include <sys/types.h>

#include <filesystem>
#include <string>

#include "tuner/trial/messages.h"

namespace tiletune::detail {

/// The worker program, which is installed beside the library.
std::filesystem::path worker_path();

/// The process in which one device's trials run. It leaves when it is idle or when we die.
class Worker {
 public:
  explicit Worker(std::string device_address) : device_address_(std::move(device_address)) {}

  /// Starts it if it is not running, without waiting for it. A failure shows in `ask`.
  void start();

  /// If the worker dies of a candidate or takes too long, the reply's verdict says so. Throws
  /// `Unavailable` if it cannot start or is killed from outside. Whatever is thrown, it is stopped.
  Reply ask(const Request& request, double seconds);

  void close_bench() noexcept;
  void stop() noexcept;

 private:
  void spawn_if_absent();
  Reply await_reply(double seconds);
  Reply explain_death();

  std::string device_address_;
  pid_t pid_ = 0;
  int socket_ = -1;
};

}  // namespace tiletune::detail

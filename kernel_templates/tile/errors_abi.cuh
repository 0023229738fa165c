// How a kernel tells the host of bad data. Both sides include this file.
#pragma once

namespace tiletune::detail {

/// In host memory that the device can write. It keeps the first report until the host collects it.
struct ErrorRecord {
  enum State : int { empty, being_written, full };
  static constexpr int max_values = 3;
  static constexpr int max_text = 128;

  int state;
  const char* kernel;
  long long values[max_values];
  char text[max_text];
};

/// What a kernel's `Errors` parameter holds.
struct ErrorChannel {
  /// Null in a trial: the call itself reports what is wrong with its data.
  ErrorRecord* record = nullptr;
  /// The host's own string, which the device only hands back.
  const char* kernel = nullptr;
};

}  // namespace tiletune::detail

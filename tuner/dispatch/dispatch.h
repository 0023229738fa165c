// The steps of Kernel::call, for the tools that take a call over.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "tuner/kernel/definition.h"
#include "tuner/launch/executable.h"

namespace tiletune::detail {

/// Queues the plan, unless a kernel has reported bad data on its stream: then it throws.
void launch(const Call& call, const Executable& plan);

/// Runs `calls`, and hands each kernel call that it makes on this thread to `handler` instead.
void intercept(const std::function<void()>& calls, const std::function<void(const Call&)>& handler);

/// Runs `calls` if each kernel that it calls has the plan on which the mode settles, compiled.
/// Otherwise it launches nothing, queues what is missing, and returns false. It never compiles or
/// tunes on this thread. `calls` is first run with its kernels intercepted, so it may run twice.
/// While a search has no room on the GPU, the default plan counts as settled.
bool run_if_ready(const std::function<void()>& calls);

/// Queues what is missing as `run_if_ready` does, but launches nothing. If all the plans are ready,
/// it returns a hash of them.
std::optional<std::string> plans_if_ready(const std::function<void()>& calls);

/// Runs `calls`, whose kernels treat `Mode::tune` as `Mode::background`.
void tuning_in_background(const std::function<void()>& calls);

/// Launches nothing, and has the default plan of each kernel that `calls` calls compiled in the
/// background. It throws what the calls would, and follows no tensor's address.
void compile_ahead(const std::function<void()>& calls);

}  // namespace tiletune::detail

#include "tuner/dispatch/dispatch.h"

#include "cache/hash.h"
#include "tuner/basics/errors.h"
#include "tuner/basics/finally.h"
#include "tuner/dispatch/cross_compile.h"
#include "tuner/dispatch/selection.h"
#include "tuner/kernel/space.h"
#include "tuner/process/process.h"

namespace tiletune {
namespace detail {
namespace {

constinit thread_local const std::function<void(const Call&)>* interceptor = nullptr;
constinit thread_local Patience patience_of_calls = Patience::usual;

int device_of(std::span<const Argument> arguments) {
  int device = current_device;
  for (const Argument& argument : arguments) {
    const int own = argument.tensor.device();
    if (own == current_device) continue;
    if (device != current_device && own != device) {
      fail("the tensors are on different devices, {} and {}", device, own);
    }
    device = own;
  }
  return device;
}

/// Puts the kernel's name before the message of any error.
auto naming_errors(const std::string& name, const auto& action) {
  try {
    return action();
  } catch (const ReportedError&) {
    throw;
  } catch (const Error& error) {
    fail("{}: {}", name, error.what());
  } catch (const cache::Failure& failure) {
    fail("{}: {}", name, failure.what());
  }
}

/// Returns the call's plan from the warm table, or chooses one now and puts it there.
WarmTable::Entry find_plan(const Call& call, Patience patience) {
  Process& process = Process::get();
  const CallShape shape(call, process.generation.load(std::memory_order_acquire),
                        patience == Patience::none    ? 1
                        : patience == Patience::brief ? 2
                                                      : 0);
  const auto is_usable = [=](const ChosenPlan& plan) {
    return !plan.interim || (patience != Patience::preparing && !plan.interim->is_over());
  };
  if (WarmTable::Entry entry = process.warm.find(shape); entry && is_usable(*entry)) return entry;

  const RelaxedCapture relaxed(call.device);
  const auto choose = [&] {
    Selection selection = select(call, patience);
    return ChosenPlan{std::move(selection.executable), std::move(selection.interim)};
  };
  // What stands in during a capture is not remembered, so that a later call can still tune.
  if (call.device.is_capturing(call.stream.handle)) return std::make_shared<ChosenPlan>(choose());
  return process.warm.find_or_make(shape, is_usable, choose);
}

}  // namespace

void launch(const Call& call, const Executable& plan) {
  Process& process = Process::get();
  ErrorRecords& records = process.state_of(call.device).errors;
  CUstream_st* const stream = call.stream.handle;
  if (const auto message = records.collect(stream))
    throw ReportedError(*message + " (in an earlier call on this stream)");

  plan.launch(call.stream, call.arguments,
              {plan.reports() ? records.record_of(stream) : nullptr, call.definition.lasting_name});
  if (process.sync.load(std::memory_order_relaxed) && !call.device.is_capturing(stream)) {
    call.device.synchronize(stream);
    if (const auto message = records.collect(stream)) throw ReportedError(*message);
  }
}

void intercept(const std::function<void()>& calls,
               const std::function<void(const Call&)>& handler) {
  const Finally restore([outer = std::exchange(interceptor, &handler)] { interceptor = outer; });
  calls();
}

bool run_if_ready(const std::function<void()>& calls) {
  bool is_ready = true;
  intercept(calls, [&](const Call& call) {
    is_ready &= find_plan(call, Patience::none)->executable != nullptr;
  });
  if (!is_ready) return false;
  intercept(calls, [](const Call& call) {
    WarmTable::Entry plan = find_plan(call, Patience::none);
    // Another thread may have changed the settings since, and it is too late to refuse.
    if (!plan->executable) plan = find_plan(call, Patience::usual);
    launch(call, *plan->executable);
  });
  return true;
}

std::optional<std::string> plans_if_ready(const std::function<void()>& calls) {
  bool is_ready = true;
  std::string ids;
  intercept(calls, [&](const Call& call) {
    const WarmTable::Entry plan = find_plan(call, Patience::none);
    is_ready &= plan->executable != nullptr;
    if (is_ready) ids += plan->executable->id();
  });
  return is_ready ? std::optional(cache::hash(ids)) : std::nullopt;
}

void tuning_in_background(const std::function<void()>& calls) {
  const Finally restore(
      [outer = std::exchange(patience_of_calls, Patience::brief)] { patience_of_calls = outer; });
  calls();
}

void compile_ahead(const std::function<void()>& calls) {
  const std::shared_ptr<Background> background = Process::get().background();
  const Mode mode = background->session->settings.mode;
  intercept(calls, [&](const Call& call) {
    const Space space(call, mode == Mode::default_plan || call.stream.deterministic);
    const Plan plan = space.plan(space.default_candidate());
    if (mode != Mode::strict) background->queue_build(call, plan, false);
  });
}

}  // namespace detail

Kernel::Kernel(KernelSpec spec) {
  const std::string name = !spec.name.empty()    ? spec.name
                           : !spec.entry.empty() ? spec.entry
                                                 : "Kernel";
  definition_ = detail::naming_errors(
      name, [&] { return std::make_shared<const detail::Definition>(std::move(spec)); });
}

void Kernel::call(Stream stream, std::span<const Argument> arguments) const {
  detail::naming_errors(definition_->spec.name, [&] {
    detail::Device& device = detail::Process::get().device(detail::device_of(arguments));
    const detail::DeviceScope scope(device);
    const detail::Call call{*definition_, device, stream, arguments};
    if (detail::interceptor != nullptr) return (*detail::interceptor)(call);

    detail::launch(call, *detail::find_plan(call, detail::patience_of_calls)->executable);
  });
}

std::vector<CompiledCandidate> Kernel::compile(std::string_view architecture,
                                               std::span<const Argument> arguments) const {
  return detail::naming_errors(definition_->spec.name, [&] {
    return detail::cross_compile(*definition_, arguments, detail::typical_gpu(architecture));
  });
}

void prepare(const std::function<void()>& calls) {
  detail::intercept(calls, [](const detail::Call& call) {
    detail::find_plan(call, detail::Patience::preparing);
  });
}

}  // namespace tiletune

// What tiletune/_takeover needs of native code: keys for PyTorch's calls, launches that may
// decline, and the verdicts in the cache.

#include "cache/hash.h"
#include "python/native/operation.h"
#include "tuner/basics/errors.h"
#include "tuner/dispatch/dispatch.h"
#include "tuner/process/process.h"

namespace tiletune::python {
namespace {

/// All of a call that decides PyTorch's errors, the layout of its results, and which side is
/// faster. Floats are operands and seldom repeat, so they count only by whether they are 0, as a
/// chance of dropout may be.
class ProblemKey {
 public:
  ProblemKey() {
    add(process_.generation.load(std::memory_order_relaxed));
    add(torch_.is_deterministic());
  }

  /// Returns false for an argument that only PyTorch can take.
  bool add_argument(nb::handle argument, bool is_ignored = false) {
    add(reinterpret_cast<std::intptr_t>(argument.type().ptr()));
    if (PyFloat_Check(argument.ptr())) return add(PyFloat_AS_DOUBLE(argument.ptr()) == 0), true;
    if (torch_.is_tensor(argument)) {
      --size_;  // A parameter is like any other tensor.
      return add_tensor(argument, is_ignored);
    }
    if (PyList_Check(argument.ptr())) {
      add(PyList_GET_SIZE(argument.ptr()));
      for (const nb::handle item : nb::borrow<nb::list>(argument)) {
        if (!add_argument(item)) return false;
      }
    } else if (std::int64_t integer = 0; nb::try_cast(argument, integer, false)) {
      add(integer);  // Python gives -1 and -2 the same hash.
    } else {
      add(nb::hash(argument));
    }
    return true;
  }

  nb::object bytes() const {
    if (size_ > words_.size()) return nb::none();
    return nb::bytes(words_.data(), size_ * sizeof(words_[0]));
  }

 private:
  void add(std::int64_t word) {
    if (size_++ < words_.size()) words_[size_ - 1] = word;
  }

  bool add_tensor(nb::handle object, bool is_ignored) {
    DLTensor tensor;
    if (!torch_.is_plain(object) || torch_.has_names(object) || !torch_.describe(object, tensor) ||
        (!is_ignored &&
         (tensor.device.device_type == kDLCPU) != (process_.backend == Backend::emulator)))
      return false;
    const auto misalignment = reinterpret_cast<std::intptr_t>(tensor.data) % 16;
    add(std::int64_t{tensor.device.device_id} << 32 | tensor.ndim << 24 | tensor.dtype.code << 16 |
        tensor.dtype.bits << 8 | misalignment);
    for (int dim = 0; dim < tensor.ndim; ++dim) {
      add(tensor.shape[dim]);
      add(tensor.strides[dim]);
    }
    return true;
  }

  const Torch& torch_ = *Torch::get();
  const detail::Process& process_ = detail::Process::get();
  std::array<std::int64_t, 256> words_;
  std::size_t size_ = 0;
};

/// `ignored` has a bit for each argument that our operator does not read, such as an unused seed.
/// Those may be on any device.
nb::object problem_key(const nb::tuple& arguments, const nb::dict& keywords, unsigned ignored) {
  ProblemKey key;
  for (const nb::handle argument : arguments) {
    if (!key.add_argument(argument, (ignored & 1) != 0)) return nb::none();
    ignored >>= 1;
  }
  for (const auto [name, argument] : keywords) {
    if (!key.add_argument(name) || !key.add_argument(argument)) return nb::none();
  }
  return key.bytes();
}

/// The type, sizes, strides and device of a tensor.
class TensorLayout {
 public:
  explicit TensorLayout(nb::handle tensor) {
    Operands operands("enable");
    operands.add(tensor);
    view_ = *operands.last();
    device_ = operands.device();
  }

  nb::object empty() const {
    return Torch::get()->empty(view_.sizes(), view_.strides(), view_.dtype(), device_);
  }

 private:
  TensorView view_;
  DLDevice device_;
};

/// Returns false if PyTorch must do the call: a plan is not ready, the operator refuses these
/// tensors, or there is no room for scratch. An earlier kernel's report of bad data is thrown.
bool try_launch(const Operation& operation, const nb::tuple& arguments, const nb::tuple& results,
                bool waits) {
  bool has_run = true;
  try {
    operation.launch(items_of(arguments), items_of(results), std::nullopt, [&](const auto& calls) {
      if (waits) return calls();
      has_run = detail::run_if_ready(calls);
    });
  } catch (const detail::ReportedError&) {
    throw;
  } catch (const Error&) {
    return false;
  }
  return has_run;
}

std::optional<std::string> plans_if_ready(const Operation& operation, const nb::tuple& arguments,
                                          const nb::tuple& results) {
  std::optional<std::string> plans;
  operation.launch(items_of(arguments), items_of(results), std::nullopt,
                   [&](const auto& calls) { plans = detail::plans_if_ready(calls); });
  return plans;
}

// In the strict mode a locked cache throws. A verdict can be measured again, so these two go on.

std::optional<std::pair<double, double>> find_verdict(const std::string& subject) try {
  const auto found = detail::Process::get().session()->store.verdicts_on(cache::hash(subject));
  if (found.empty()) return std::nullopt;
  return std::pair(found[0].their_microseconds, found[0].our_microseconds);
} catch (const cache::Failure&) {
  return std::nullopt;
}

void save_verdict(const std::string& subject, double theirs, double ours) try {
  detail::Process::get().session()->store.write([&](cache::Database& database) {
    database.save(cache::Verdict{cache::hash(subject), theirs, ours});
  });
} catch (const cache::Failure&) {  // NOLINT(bugprone-empty-catch)
}

/// Lets the function query events without spoiling a graph capture in another thread.
nb::object beside_captures(int ordinal, const nb::callable& function) {
  const detail::RelaxedCapture relaxed(detail::Process::get().device(ordinal));
  return function();
}

/// The interpreter calls the function between two of the main thread's instructions.
void call_in_main_thread(nb::callable function) {
  const auto run = [](void* held) {
    const nb::object owned = nb::steal(static_cast<PyObject*>(held));
    return nb::steal(PyObject_CallNoArgs(owned.ptr())).is_valid() ? 0 : -1;
  };
  if (Py_AddPendingCall(run, function.ptr()) == 0) function.release();
}

}  // namespace

void bind_takeover(nb::module_& module) {
  nb::class_<TensorLayout>(module, "TensorLayout")
      .def(nb::init<nb::handle>())
      .def("empty", &TensorLayout::empty);
  module.def("beside_captures", beside_captures);
  module.def("call_in_main_thread", call_in_main_thread);
  module.def("problem_key", problem_key);
  module.def("try_launch", try_launch);
  module.def("plans_if_ready", plans_if_ready);
  module.def("find_verdict", find_verdict, nb::call_guard<nb::gil_scoped_release>());
  module.def("save_verdict", save_verdict, nb::call_guard<nb::gil_scoped_release>());
}

}  // namespace tiletune::python

#include "python/native/bindings.h"
#include "tiletune/tiletune.h"
#include "tuner/basics/environment.h"
#include "tuner/basics/waiting.h"
#include "tuner/dispatch/dispatch.h"

namespace tiletune::python {
namespace {

void check_signals() {
  const nb::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

/// A setting that Python spells as its environment variable does.
template <class Choice>
void def_choice(nb::class_<Settings>& settings, const char* name, Choice Settings::* member,
                Choice (*parse)(std::string_view)) {
  settings.def_prop_rw(
      name, [=](const Settings& self) { return detail::name_of(self.*member); },
      [=](Settings& self, std::string_view text) { self.*member = parse(text); });
}

void bind_runtime(nb::module_& module) {
  nb::class_<Settings> all(module, "Settings");
  all.def_rw("cache", &Settings::cache)
      .def_rw("shipped_caches", &Settings::shipped_caches)
      .def_rw("misses", &Settings::misses)
      .def_rw("trust_group", &Settings::trust_group)
      .def_rw("sync", &Settings::sync)
      .def_rw("budget_seconds", &Settings::budget_seconds)
      .def_rw("max_candidates", &Settings::max_candidates)
      .def_rw("worker", &Settings::worker);
  def_choice(all, "mode", &Settings::mode, detail::parse_mode);
  def_choice(all, "device", &Settings::device, detail::parse_backend);
  def_choice(all, "log", &Settings::log, detail::parse_log_level);
  def_choice(all, "search", &Settings::search, detail::parse_search);
  bind_strategy(module, all);

  module.def("settings", settings);
  module.def("configure", configure);
  module.def("synchronize", synchronize, nb::call_guard<nb::gil_scoped_release>());
  module.def("wait_for_tuning", wait_for_tuning, nb::arg().none(),
             nb::call_guard<nb::gil_scoped_release>());
  module.def("prepare", prepare);
  module.def("run_if_ready",
             [](const nb::callable& calls) { return detail::run_if_ready([&] { calls(); }); });
  module.def("tuning_in_background", [](const nb::callable& function, const nb::args& arguments) {
    nb::object result;
    detail::tuning_in_background([&] { result = function(*arguments); });
    return result;
  });
  module.def("stats", [] {
    const auto [compiled, timed, tuned, reused] = stats();
    return std::map<std::string, std::int64_t>{
        {"compiled", compiled}, {"timed", timed}, {"tuned", tuned}, {"reused", reused}};
  });
}

}  // namespace
}  // namespace tiletune::python

NB_MODULE(_native, module) {  // NOLINT(performance-unnecessary-value-param)
  using namespace tiletune::python;
  nb::set_leak_warnings(false);  // Operators and kernels live as long as the interpreter.
  const nb::exception<tiletune::Error> error(module, "Error", PyExc_RuntimeError);
  module.attr("version") = TILETUNE_VERSION;
  module.def("attach_torch", &Torch::attach);
  tiletune::detail::set_interrupt_check(check_signals);
  bind_runtime(module);
  bind_backward_plan(module);
  bind_operation(module, error);
  bind_records(module);
  bind_program(module);
  bind_operator(module);
  bind_kernel(module);
  bind_takeover(module);
}

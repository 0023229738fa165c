#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "python/native/operands.h"

namespace tiletune::python {

/// A stream's handle, or nothing for PyTorch's current stream.
using StreamChoice = std::optional<std::uintptr_t>;

void bind_program(nb::module_& module);
void bind_operator(nb::module_& module);
void bind_kernel(nb::module_& module);

}  // namespace tiletune::python

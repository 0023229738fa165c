#pragma once

#include "cli/workload.h"

namespace tiletune::cli {

/// A tensor on the device with a workload's layout and random contents.
struct Input {
  Input(const InputSpec& spec, unsigned seed);

  Tensor storage;
  TensorView view;
};

}  // namespace tiletune::cli

#pragma once

#include "tiletune/kernel.h"

namespace tiletune::ops::convolving {

/// Its arguments are those of `multiply` in kernel_templates/convolution/dense.cuh, up to the
/// sweeps. Two keyed ones follow: whether it gives the filters' gradient, and whether it may use
/// tf32.
KernelSpec dense_spec();

}  // namespace tiletune::ops::convolving

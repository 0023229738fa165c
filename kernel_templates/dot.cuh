// The tile library with its matrix products, which other kernels need not pay to compile.
#pragma once

#include "dot/dot.cuh"
#include "dot/order.cuh"
#include "dot/pipeline.cuh"
#include "dot/ring.cuh"
#include "dot/roles.cuh"
#include "dot/series.cuh"
#include "dot/tensor_map.cuh"
#include "dot/wide_access.cuh"
#include "tile.cuh"

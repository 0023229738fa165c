// The tile library. docs/tile-library.md describes it.
#pragma once

#include "tile/arithmetic.cuh"
#include "tile/atomics.cuh"
#include "tile/cluster.cuh"
#include "tile/errors.cuh"
#include "tile/gather.cuh"
#include "tile/look_back.cuh"
#include "tile/math.cuh"
#include "tile/memory.cuh"
#include "tile/reduce.cuh"
#include "tile/scan.cuh"
#include "tile/select.cuh"
#include "tile/sort.cuh"
#include "tile/transpose.cuh"

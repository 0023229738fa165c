#pragma once

#include "scatter_add/atomic.cuh"
#include "scatter_add/chained.cuh"
#include "scatter_add/fixed_point.cuh"
#include "scatter_add/grouped.cuh"

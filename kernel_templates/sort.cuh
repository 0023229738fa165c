// sort, argsort and topk. The last dimension of each view is the one that is sorted.
#pragma once

#include "sort/in_block.cuh"
#include "sort/radix.cuh"

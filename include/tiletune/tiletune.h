// The whole public API.
#pragma once

#include "tiletune/attention.h"
#include "tiletune/convolution.h"
#include "tiletune/copies.h"
#include "tiletune/kernel.h"
#include "tiletune/lines.h"
#include "tiletune/losses.h"
#include "tiletune/norms.h"
#include "tiletune/ops.h"
#include "tiletune/pools.h"
#include "tiletune/runtime.h"
#include "tiletune/search.h"
#include "tiletune/statistics.h"
#include "tiletune/tensor.h"

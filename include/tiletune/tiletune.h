// The whole public API.
#pragma once

#include "tiletune/attention.h"
#include "tiletune/kernel.h"
#include "tiletune/lines.h"
#include "tiletune/losses.h"
#include "tiletune/ops.h"
#include "tiletune/runtime.h"
#include "tiletune/search.h"
#include "tiletune/tensor.h"

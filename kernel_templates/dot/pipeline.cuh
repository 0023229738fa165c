// Loading shared tiles some steps before they are used. Every thread of the block takes part.
#pragma once

#include "shared_access.cuh"

namespace tiletune {

namespace detail {

template <class Result>
inline constexpr bool is_running_dot = requires { requires Result::may_run; };

__forceinline__ auto use_at(auto& use, const auto& stage, [[maybe_unused]] int step) {
  if constexpr (requires { use(stage, step); }) {
    return use(stage, step);
  } else {
    return use(stage);
  }
}

}  // namespace detail

/// For each step, calls `fill(stage, step)`, and `use(stage, step)` or `use(stage)` once that
/// stage's copies have landed. If `use` returns what its last `dot_async` did, that product runs on
/// through the start of the next step.
template <class Stage, int Stages>
  requires(Stages >= 2)
__forceinline__ void pipeline(Stage (&stages)[Stages], int steps, auto fill, auto use) {
  constexpr bool runs_on = detail::is_running_dot<decltype(detail::use_at(use, stages[0], 0))>;
  // If the loop might be skipped, ptxas has each product wait for the last.
  if (runs_on && steps <= 0) return;

#pragma unroll 1
  for (int step = 0; step < Stages - 1; ++step) {
    if (step < steps) fill(stages[step], step);
    hardware::commit_copies();
  }
#pragma unroll 1
  for (int step = 0, used = Stages - 1; step < steps; ++step) {
    const int spent = used;
    const auto refill = [&] {
      if (step + Stages - 1 < steps) fill(stages[spent], step + Stages - 1);
      hardware::commit_copies();
    };
    hardware::wait_for_copies<Stages - 2>();
    detail::publish<has_factor_tile<Stage> || runs_on>();  // This step's copies have all landed.
    if constexpr (!runs_on) refill();
    used = used == Stages - 1 ? 0 : used + 1;
    detail::use_at(use, stages[used], step);
    if constexpr (runs_on) {
      hardware::wait_for_products<1>();
      __syncthreads();  // Only now does nobody read the last step's stage.
      refill();
    }
  }
  if constexpr (runs_on) hardware::wait_for_products<0>();
  __syncthreads();
}

/// Where there is room for only one stage, nothing overlaps.
template <class Stage>
__forceinline__ void pipeline(Stage (&stages)[1], int steps, auto fill, auto use) {
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    fill(stages[0], step);
    hardware::commit_copies();
    hardware::wait_for_copies<0>();
    detail::publish<has_factor_tile<Stage>>();
    using Result = decltype(detail::use_at(use, stages[0], step));
    detail::use_at(use, stages[0], step);
    if constexpr (detail::is_running_dot<Result>) hardware::wait_for_products<0>();
    __syncthreads();
  }
}

/// The same with the stages alone in the launch's `shared_bytes`. They need `Stages *
/// sizeof(Stage)`, and `swizzle_alignment` more if they hold a `FactorTile`.
template <class Stage, int Stages>
__forceinline__ void pipeline(int steps, auto fill, auto use) {
  if constexpr (has_factor_tile<Stage>) {
    pipeline(aligned_shared<Stage[Stages]>(), steps, fill, use);
  } else {
    hardware::require_shared(Stages * sizeof(Stage));
    pipeline(*dynamic_shared<Stage[Stages]>(), steps, fill, use);
  }
}

}  // namespace tiletune

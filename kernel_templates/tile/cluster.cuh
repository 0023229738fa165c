// Reductions and scans over the blocks of a cluster, through each other's shared memory.
#pragma once

#include "arithmetic.cuh"

namespace tiletune {

/// Make one at the start of a kernel that is launched in clusters of `Blocks`. Every thread of
/// every block must make each call. With one block it costs nothing, and runs on any GPU.
template <int Blocks>
class Cluster {
 public:
  /// A block may be written to only once it has started, which this announces.
  __forceinline__ Cluster() {
    if constexpr (Blocks > 1) {
      if (thread_id() == 0) mailbox().open();
      hardware::cluster_announce();
    }
  }
  Cluster(const Cluster&) = delete;

  __forceinline__ static int rank() { return Blocks == 1 ? 0 : hardware::cluster_rank(); }

  /// Combines a scalar or a fragment with those of the other blocks, position by position and in
  /// the order of their ranks. A block's threads must agree on a scalar, as after a reduction.
  template <class Values>
  __forceinline__ Values reduce(const Values& values, auto operation) {
    const auto of_block = exchange(values);
    return combine(of_block(0), of_block, 1, Blocks, operation);
  }

  /// The same for only the blocks before this one.
  template <class Values>
  __forceinline__ Values scan(const Values& values, auto operation, auto identity) {
    const Values none = map([=]<class T>(T) -> T { return identity; }, values);
    return combine(none, exchange(values), 0, rank(), operation);
  }

 private:
  __forceinline__ static hardware::Mailbox& mailbox() {
    return *shared<hardware::Mailbox, 1, Cluster>();
  }

  template <class Values>
  __forceinline__ static Values combine(Values total, auto of_block, int first, int end,
                                        auto operation) {
    // Reading all the blocks' values at once may take too many registers.
#pragma unroll(sizeof(Values) <= 16 ? Blocks : 1)
    for (int block = first; block < Blocks; ++block) {
      if (block < end) total = map(operation, total, of_block(block));
    }
    return total;
  }

  template <class T>
  __forceinline__ auto exchange(const T& scalar) {
    using Everywhere = Fragment<T, Spread<warp_size, 1, 1, 1, 1>, no_axes>;
    return [of_block = exchange(Everywhere{{scalar}})](int block) { return of_block(block)(0, 0); };
  }

  /// Returns a function from a rank to that block's values.
  template <class T, class S, int Varying>
  __forceinline__ auto exchange(const Fragment<T, S, Varying>& values) {
    using Values = Fragment<T, S, Varying>;
    if constexpr (Blocks == 1) {
      return [=](int) { return values; };
    } else {
      constexpr bool has_rows = (Varying & row_axis) != 0;
      constexpr bool has_cols = (Varying & col_axis) != 0;
      constexpr int cols = has_cols ? S::cols_per_thread * S::across : 1;
      constexpr int slots = cols * (has_rows ? S::rows_per_thread * S::down : 1);
      const auto slot = [](int i, int j) {
        return (has_rows ? S::row(i) * cols : 0) + (has_cols ? S::col(j) : 0);
      };
      // The threads that hold the same values share the sending of them.
      constexpr int across = has_cols ? 1 : S::across;
      constexpr int copies = across * (has_rows ? 1 : S::down);
      const int copy = (has_rows ? 0 : S::thread_row()) * across + (has_cols ? 0 : S::thread_col());
      struct alignas(4) alignas(T) Letter {
        T value;
      };
      Letter* const inbox = shared<Letter, Blocks * slots, struct Inbox>();

      if (rounds_ > 0) hardware::cluster_arrive();  // Others may still be reading their inboxes.
      hardware::cluster_wait();
#pragma unroll
      for (int first = 0; first < Blocks; first += copies) {
        if (first + copy >= Blocks) break;
#pragma unroll
        for (int k = 0; k < Values::size; ++k) {
          auto* to = reinterpret_cast<unsigned*>(inbox + rank() * slots +
                                                 slot(k / Values::cols, k % Values::cols));
          unsigned words[sizeof(Letter) / 4] = {};
          memcpy(words, &values.values[k], sizeof(T));
#pragma unroll
          for (const unsigned word : words) mailbox().send(first + copy, to++, word);
        }
      }
      mailbox().receive(Blocks * slots * sizeof(Letter), rounds_++);
      return [=](int block) {
        return Values::generate(
            [&](int i, int j) { return inbox[block * slots + slot(i, j)].value; });
      };
    }
  }

  int rounds_ = 0;
};

}  // namespace tiletune

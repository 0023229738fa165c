// What the plans of ops/lines/ tell the kernels of lines.cuh. Both sides include this file.
#pragma once

namespace tiletune::lines {

/// How the blocks that share a line learn of each other's parts.
enum Stage : int {
  together,      ///< They are a cluster, or there is only one.
  summarizing,   ///< Each leaves a summary for the next launch, and does no more.
  resuming,      ///< Each collects those summaries, and goes on with its own part.
  finishing,     ///< One collects them for all.
  looking_back,  ///< Each waits for those before it.
  trailing,      ///< A part has two blocks. One posts a summary; a later one awaits the line's.
};

/// As `LineWork` on the host.
enum Work : int { reduces, maps, scans };

/// A workspace's size says how many blocks share a line. It has this much for each, since a
/// multiple of 8 is no reason for another binary.
inline constexpr int size_of_a_part = 8;

}  // namespace tiletune::lines

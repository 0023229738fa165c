// A user's program, for the tests that need several processes.
//   test_client       calls the probe kernel and prints which candidate ran, and the counters
//   test_client hang  the same with a candidate that does not finish

#include <iostream>

#include "tests/support/probe.h"

int main(int argc, char**) try {
  using namespace tiletune;
  const int cost =
      test::Probe(argc > 1 ? test::probe_spec({1, 2000000}) : test::probe_spec()).run(1000);
  std::cout << "cost " << cost << " compiled " << stats().compiled << " timed " << stats().timed
            << " tuned " << stats().tuned << " reused " << stats().reused << "\n";
  return 0;
} catch (const std::exception& error) {
  std::cout << error.what() << "\n";
  return 1;
}

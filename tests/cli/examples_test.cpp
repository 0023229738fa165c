#include "tests/support/fixture.h"
#include "tests/support/programs.h"

namespace tiletune::test {
namespace {

using Examples = Fresh;

TEST_F(Examples, TheDemoTunesAndThenReuses) {
  EXPECT_THAT(Program("softmax_demo").wait().output,
              AllOf(HasSubstr("1 tuned, 0 reused"), HasSubstr("correct")));
  EXPECT_THAT(Program("softmax_demo").wait().output,
              AllOf(HasSubstr("0 compiled, 0 timed, 0 tuned, 1 reused"), HasSubstr("correct")));
}

TEST_F(Examples, SumColumnsPrintsThem) {
  EXPECT_THAT(Program("sum_columns").wait().output,
              HasSubstr("sums: 45 49 48 61 45 42 48 46 49 47 46 51 45 40 46 41\n"));
}

TEST_F(Examples, TheTutorialsMatmulIsRight) {
  EXPECT_THAT(Program("own_matmul").wait().output, HasSubstr("5600 of 5600 elements are right"));
}

TEST_F(Examples, WithNoGpuTheErrorSaysWhatToDo) {
  const Outcome outcome =
      Program("own_kernel", {}, {"TILETUNE_DEVICE=cuda", "CUDA_VISIBLE_DEVICES="}).wait();
  EXPECT_EQ(outcome.exit_code, 1);
  EXPECT_THAT(outcome.errors, AllOf(::testing::ContainsRegex("no NVIDIA driver|no usable GPU"),
                                    HasSubstr("TILETUNE_DEVICE=emulator")));
}

}  // namespace
}  // namespace tiletune::test

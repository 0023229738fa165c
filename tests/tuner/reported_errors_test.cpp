// Bad data that only the device can see.

#include "tests/support/fixture.h"

namespace tiletune::test {
namespace {

class ReportedErrors : public Fresh {
 protected:
  static Kernel doubler(const std::string& parameters = "const int* x, int* y, Errors errors") {
    return Kernel({.source = "#include <tiletune/tile.cuh>\nusing namespace tiletune;\n"
                             "template <class Config> __global__ void twice(" +
                             parameters + R"() {
                     if (*x < 0) return errors.report("x is {}, and {must} not be negative", *x);
                     *y = 2 * *x;
                   })",
                   .entry = "twice",
                   .space = {{"threads", {32, 64}}},
                   .grid = [](const Config&, const Problem&) { return 2; }});
  }

  /// Lets the kernel finish without collecting its report.
  void call_with(int value, Stream stream = {}) {
    x_.write(std::vector{value});
    kernel_(stream, in(x_), out(y_));
    y_.read<int>();
  }

  const std::string message_ = "twice: x is -3, and {must} not be negative";
  Kernel kernel_ = doubler();
  Tensor x_{{1}, DType::int32};
  Tensor y_{{1}, DType::int32};
};

TEST_F(ReportedErrors, AreThrownOnceThoughEveryTrialSawThem) {
  call_with(-3);
  EXPECT_EQ(counted().timed, 2);
  kernel_ = doubler();  // The report outlives the kernel that made it.
  EXPECT_EQ(error_of(synchronize), message_);
  synchronize();
  call_with(4);
  EXPECT_THAT(y_.read<int>(), ElementsAre(8));
}

TEST_F(ReportedErrors, StopTheNextCallOnTheirStreamAlone) {
  restart(Mode::default_plan);
  call_with(-3);
  auto* const per_thread_stream =
      reinterpret_cast<CUstream_st*>(2);  // NOLINT(performance-no-int-to-ptr)
  call_with(5, per_thread_stream);
  EXPECT_EQ(error_of([&] { add(y_, y_, y_); }), message_ + " (in an earlier call on this stream)");
  add(y_, y_, y_);
  EXPECT_THAT(y_.read<int>(), ElementsAre(20));
}

TEST_F(ReportedErrors, AreThrownByTheCallItselfInSyncMode) {
  restart([](Settings& s) {
    s.mode = Mode::default_plan;
    s.sync = true;
  });
  EXPECT_EQ(error_of([&] { call_with(-3); }), message_);
  synchronize();
}

TEST_F(ReportedErrors, NeedTheLastParameter) {
  restart(Mode::default_plan);
  kernel_ = doubler("const int* x, Errors errors, int* y");
  EXPECT_THAT(error_of([&] { call_with(1); }), HasSubstr("Errors must be the last parameter"));
}

}  // namespace
}  // namespace tiletune::test

#include "tests/support/fixture.h"

namespace tiletune::test {
namespace {

class Add : public Fresh {
 protected:
  /// The tensors start `offset` elements into their memory, and the rest of it must not change.
  static void expect_every_candidate_right(DType dtype, std::int64_t size,
                                           std::int64_t offset = 0) {
    const std::int64_t room = size + offset + 16;
    const Tensor a = tensor_of({room}, dtype, random_values(room, 1));
    const Tensor b = tensor_of({room}, dtype, random_values(room, 2));
    const Tensor sum({room}, dtype);
    const std::vector<double> untouched(room, 77);
    std::vector<double> expected = untouched;
    const std::vector<double> x = a.read<double>();
    const std::vector<double> y = b.read<double>();
    for (std::int64_t i = offset; i < offset + size; ++i) expected[i] = x[i] + y[i];

    const auto part = [&](const Tensor& tensor) { return tensor.as_strided({size}, {1}, offset); };
    for_each_candidate(
        [&] {
          sum.write(untouched);
          add(part(a), part(b), part(sum));
        },
        [&](const std::string& candidate) {
          EXPECT_TRUE(all_close(sum.read<double>(), expected, half_step(dtype)))
              << candidate << ", size " << size;
        },
        coverage());
  }
};

TEST_F(Add, EveryCandidateIsRightAroundTheTileEdges) {
  for (const DType dtype : {DType::float32, DType::float16, DType::bfloat16}) {
    for (const std::int64_t size :
         {7, 255, 256, 257, 1023, 1024, 4095, 4097, 32767, 32768, 32769}) {
      expect_every_candidate_right(dtype, size);
    }
  }
}

TEST_F(Add, EveryCandidateIsRightAtAnyAlignment) {
  for (const std::int64_t offset : {1, 2, 4})
    expect_every_candidate_right(DType::float16, 2051, offset);
  expect_every_candidate_right(DType::float32, 1);
}

TEST_F(Add, WorksInPlaceOnAColdCache) {
  restart([](Settings& s) { s.max_candidates = 2; });
  const Tensor x = tensor_of({2, 3}, DType::float32, std::vector{1, 2, 3, 4, 5, 6});
  add(x, x, x);
  EXPECT_THAT(x.read<int>(), ElementsAre(2, 4, 6, 8, 10, 12));
  EXPECT_EQ(counted().tuned, 1);
}

TEST_F(Add, NamesWhatItCannotDo) {
  const Tensor x({4, 6});
  EXPECT_EQ(error_of([&] { add(x, Tensor({6}), x); }),
            "add: other is float32[6], and must be like input, float32[4, 6]");
  EXPECT_THAT(error_of([&] { add(x.as_strided({4, 6}, {1, 4}), x, Tensor({4, 6})); }),
              HasSubstr("add: input has sizes [4, 6] and strides [1, 4]"));
  const TensorView front = x.as_strided({8}, {1});
  EXPECT_EQ(error_of([&] { add(front, front, x.as_strided({8}, {1}, 1)); }),
            "add: output partly overlaps input");
}

}  // namespace
}  // namespace tiletune::test

#include <cmath>
#include <numeric>

#include "tests/support/imagined.h"
#include "tests/support/lines.h"
#include "tuner/dispatch/dispatch.h"
#include "tuner/dispatch/every_candidate.h"
#include "tuner/kernel/space.h"

namespace tiletune::test {
namespace {

using Attention = Fresh;

struct AttentionSizes {
  std::int64_t heads, key_heads, queries, keys, head, value_head = head;
};

/// One batch of attention, with its results and gradients by plain loops in float64.
class Attended {
 public:
  Attended(const AttentionSizes& s, DType dtype, Strides strides = Strides::contiguous)
      : q(random_array({s.heads, s.queries, s.head}, dtype, strides, 1)),
        k(random_array({s.key_heads, s.keys, s.head}, dtype, strides, 2)),
        v(random_array({s.key_heads, s.keys, s.value_head}, dtype, strides, 3)),
        grad(random_array({s.heads, s.queries, s.value_head}, dtype, strides, 4)),
        out(grad.sizes(), dtype, strides),
        logsumexp({s.heads, s.queries}, std::max(dtype, DType::float32)),
        s_(s) {}

  /// `value(query, key)` is 1 or 0 for a bool mask.
  void set_mask(const Dims& sizes, DType dtype, const std::function<double(int, int)>& value) {
    Values values;
    for_each_position(sizes, [&](const Dims& at) {
      values.push_back(value(static_cast<int>(at[0]), static_cast<int>(at[1])));
    });
    options.attn_mask = mask.emplace(sizes, dtype, values);
  }

  /// Equal weights on values that are the identity show which of them are dropped.
  void set_dropout(double chance) {
    options.dropout_p = chance;
    options.seed = 1ULL << 63;
    const Dims sizes{s_.heads, s_.queries, s_.keys};
    Values identity(s_.keys * s_.keys);
    for (int j = 0; j < s_.keys; ++j) identity[j * (s_.keys + 1)] = 1;
    const Array zeros({s_.heads, s_.queries, 1}, DType::float16, Values(s_.heads * s_.queries));
    const Array kept(sizes, DType::float16);
    scaled_dot_product_attention(zeros, zeros.as_strided({s_.keys, 1}, {0, 1}),
                                 Array({s_.keys, s_.keys}, DType::float16, identity),
                                 {.dropout_p = chance, .seed = options.seed}, kept);
    gains_ = kept.read();
    for (double& gain : gains_) gain = gain == 0 ? 0 : 1 / (1 - chance);
    const auto count = static_cast<double>(gains_.size());
    EXPECT_NEAR(std::reduce(gains_.begin(), gains_.end()) / count, 1, 3 / std::sqrt(count));
  }

  /// Each returns the names of the candidates that ran.
  std::string expect_forward(int sm, int sm_count = 2) {
    solve();
    return expect(sm, sm_count,
                  [&] { scaled_dot_product_attention(q, k, v, options, out, logsumexp); },
                  {{&out, &out_}, {&logsumexp, &logsumexp_}});
  }

  std::string expect_backward(int sm, int sm_count = 2) {
    solve();
    out.write(out_);
    logsumexp.write(logsumexp_);
    const Array dq(q.sizes(), q.dtype());
    const Array dk(k.sizes(), k.dtype());
    const Array dv(v.sizes(), v.dtype());
    Outputs outputs{{&dq, &dq_}, {&dk, &dk_}, {&dv, &dv_}};
    AttentionGradients gradients{dq, dk, dv};
    std::optional<Array> dmask;
    if (mask && mask->dtype() != DType::boolean) {
      gradients.attn_mask = dmask.emplace(mask->sizes(), mask->dtype());
      outputs.emplace_back(&*dmask, &dmask_);
    }
    const auto call = [&] {
      scaled_dot_product_attention_backward(grad, q, k, v, options, out, logsumexp, gradients);
    };
    return expect(sm, sm_count, call, outputs);
  }

  Array q, k, v, grad, out, logsumexp;
  std::optional<Array> mask;
  AttentionOptions options{.enable_gqa = true};

 private:
  using Outputs = std::vector<std::pair<const Array*, const Values*>>;

  /// The emulator runs Hopper's plans too, if the rules take it for one.
  std::string expect(int sm, int sm_count, const std::function<void()>& call,
                     const Outputs& outputs) const {
    std::string names;
    const auto check = [&](const std::string& name) {
      for (const auto& [output, expected] : outputs) {
        // The weights are rounded too, and their errors follow the largest term.
        double largest = 0;
        for (const double x : *expected)
          largest = std::max(largest, std::isinf(x) ? 0 : std::abs(x));
        const double step = half_step(output == &logsumexp ? output->dtype() : q.dtype());
        EXPECT_TRUE(
            all_close(output->read(), *expected, step, (step > 1e-5 ? 2 : 16) * step * largest))
            << name << to_string(output->sizes());
        output->fill();
      }
      names += name + " ";
    };
    detail::for_each_candidate_of(
        on_gpu() ? std::nullopt : std::optional(imagined_gpu(sm, hopper_shared_bytes, sm_count)),
        call, check, coverage());
    return names;
  }

  void solve() {
    const std::array in{q.read(), k.read(), v.read(), grad.read(), mask ? mask->read() : Values{}};
    out_ = Values(out.numel()), dq_ = Values(q.numel()), dk_ = Values(k.numel());
    dv_ = Values(v.numel()), dmask_ = Values(in[4].size()), logsumexp_.clear();
    for (std::int64_t row = 0; row < s_.heads * s_.queries; ++row) solve_row(row, in);
  }

  void solve_row(std::int64_t row, const std::array<Values, 5>& in) {
    const auto& [qs, ks, vs, grads, masks] = in;
    const std::int64_t i = row % s_.queries;
    const std::int64_t first = row / s_.queries / (s_.heads / s_.key_heads) * s_.keys;
    const std::int64_t in_mask = mask && mask->size(0) > 1 ? i * s_.keys : 0;
    const double scale = options.scale.value_or(1 / std::sqrt(s_.head));
    const auto dot = [](const double* a, const double* b, std::int64_t n) {
      return std::inner_product(a, a + n, b, 0.0);
    };
    const auto add = [](double* to, double factor, const double* from, std::int64_t n) {
      for (std::int64_t d = 0; d < n; ++d) to[d] += factor * from[d];
    };
    const double* const query = &qs[row * s_.head];
    const double* const incoming = &grads[row * s_.value_head];
    double* const result = &out_[row * s_.value_head];

    Values weights;
    for (std::int64_t j = 0; j < (options.is_causal ? std::min(i + 1, s_.keys) : s_.keys); ++j) {
      const double given = mask ? masks[in_mask + j] : 0;
      weights.push_back(scale * dot(query, &ks[(first + j) * s_.head], s_.head) +
                        (mask && mask->dtype() == DType::boolean ? std::log(given) : given));
    }
    const double largest = std::ranges::max(weights);
    double total = 0;
    for (double& weight : weights) total += weight = std::exp(weight - largest);
    logsumexp_.push_back(std::isinf(largest) ? 0 : largest + std::log(total));
    if (std::isinf(largest)) return;

    const auto gain = [&](std::int64_t j) {
      return gains_.empty() ? 1 : gains_[row * s_.keys + j];
    };
    for (std::int64_t j = 0; j < std::ssize(weights); ++j)
      add(result, weights[j] / total * gain(j), &vs[(first + j) * s_.value_head], s_.value_head);
    const double drift = dot(incoming, result, s_.value_head);
    for (std::int64_t j = 0; j < std::ssize(weights); ++j) {
      const std::int64_t at = first + j;
      const double slope =
          weights[j] / total *
          (gain(j) * dot(incoming, &vs[at * s_.value_head], s_.value_head) - drift);
      add(&dv_[at * s_.value_head], weights[j] / total * gain(j), incoming, s_.value_head);
      add(&dq_[row * s_.head], slope * scale, &ks[at * s_.head], s_.head);
      add(&dk_[at * s_.head], slope * scale, query, s_.head);
      if (mask) dmask_[in_mask + j] += slope;
    }
  }

  AttentionSizes s_;
  Values gains_, out_, logsumexp_, dq_, dk_, dv_, dmask_;
};

void expect_among(const std::string& names, std::initializer_list<const char*> parts) {
  for (const char* part : parts)
    EXPECT_TRUE(on_gpu() || occurrences(names, part) > 0) << part << names;
}

TEST_F(Attention, EveryCandidateOfHopperIsRightOnRaggedCausalTiles) {
  Attended a({2, 1, 150, 140, 24}, DType::bfloat16);
  a.options.is_causal = true;
  expect_among(a.expect_forward(90), {"warps=12", "keys=80", "keys=192", "turns=1"});
}

TEST_F(Attention, EveryCandidateOfHopperHidesTheKeysThatAreMaskedOrPastTheEnd) {
  Attended a({1, 1, 70, 205, 16}, DType::float16);
  a.set_mask({1, 205}, DType::boolean, [](int, int key) { return key * key % 7 < 3; });
  expect_among(a.expect_forward(90), {"keys=112", "keys=208"});
}

TEST_F(Attention, EveryCandidateOfHopperIsRightBackwardsOnRaggedCausalTiles) {
  Attended a({2, 1, 130, 150, 40, 24}, DType::float16);
  a.options.is_causal = true;
  expect_among(a.expect_backward(90), {"fused", "key_warps=12", "queries=128"});
}

// A first call's budget may end before the search has tried all the default plan's neighbours.
TEST_F(Attention, ByDefaultHopperStepsWidelyThroughQueriesWhereThatCostsNothing) {
  const auto default_of = [](std::int64_t length, std::int64_t head, double dropout_p) {
    const Attended a({1, 1, length, length, head}, DType::bfloat16);
    const Attended d({1, 1, length, length, head}, DType::bfloat16);
    std::string name;
    detail::intercept(
        [&] {
          scaled_dot_product_attention_backward(a.grad, a.q, a.k, a.v, {.dropout_p = dropout_p},
                                                a.out, a.logsumexp, {d.q, d.k, d.v});
        },
        [&](const detail::Call& call) {
          const detail::Space space(call, imagined_gpu(90, hopper_shared_bytes, 2));
          name = space.name(space.default_candidate());
        });
    return name;
  };
  const std::string narrow = "wgmma key_warps=8 queries=64 query_warps=8 keys=128 stages=3";
  EXPECT_EQ(default_of(200, 64, 0),
            "wgmma key_warps=8 queries=128 query_warps=8 keys=128 stages=3");
  EXPECT_EQ(default_of(160, 64, 0), narrow);
  EXPECT_EQ(default_of(200, 64, 0.1), narrow);
  EXPECT_EQ(occurrences(default_of(200, 128, 0), "queries=128"), 0);
}

TEST_F(Attention, EveryCandidateIsRightWhenItDecodesWithAMask) {
  Attended a({4, 2, 1, 530, 16}, DType::float16);
  a.set_mask({1, 530}, DType::boolean, [](int, int key) { return key >= 200 && key % 97 != 0; });
  expect_among(a.expect_forward(90, 16), {"wgmma", " mma", "splits=3", "splits=8"});
}

TEST_F(Attention, EveryCandidateIsRightWithWindowsDropoutAndWideHeads) {
  restart(Mode::default_plan);
  Attended a({1, 1, 70, 140, 72}, DType::bfloat16);
  a.set_mask({70, 140}, DType::boolean,
             [](int query, int key) { return query != 5 && key < 60 + query; });
  a.set_dropout(0.25);
  a.expect_forward(90, 1);
  expect_among(a.expect_backward(90, 1), {"fused"});
}

TEST_F(Attention, EveryPortableCandidateIsRightOnMisalignedTensors) {
  Attended a({2, 2, 70, 70, 17, 9}, DType::float16, Strides::padded);
  a.options.scale = -0.5;
  expect_among(a.expect_forward(80), {"warps=8", "rows=128", "keys=128"});
  expect_among(a.expect_backward(80), {"warps=8", "step=64"});
}

TEST_F(Attention, EveryCandidateIsRightInFloat32WithTheGradientOfABias) {
  Attended a({3, 1, 20, 35, 8}, DType::float32, Strides::reversed);
  a.set_mask({20, 35}, DType::float32, [](int query, int key) {
    return query == 3 || key > 2 * query + 10 ? -INFINITY : std::sin(query * key);
  });
  a.expect_forward(80);
  expect_among(a.expect_backward(80), {"attention_mask_backward"});
}

TEST_F(Attention, EveryCandidateIsRightOnTheLargestHeads) {
  Attended a({1, 1, 33, 20, 256, 136}, DType::bfloat16);
  a.expect_forward(90);
  a.expect_backward(90);
}

}  // namespace
}  // namespace tiletune::test

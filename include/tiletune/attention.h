// Attention, as PyTorch's function of this name computes it. docs/attention.md is the guide.
#pragma once

#include <cstdint>
#include <optional>

#include "tiletune/stream.h"
#include "tiletune/tensor.h"

namespace tiletune {

struct AttentionOptions {
  /// A bool mask keeps what is true, and a float mask is added to the scores. It broadcasts.
  std::optional<TensorView> attn_mask{};
  double dropout_p = 0;
  /// Query i sees the keys up to i.
  bool is_causal = false;
  /// By default, 1 over the square root of the head size.
  std::optional<double> scale{};
  /// Lets several heads of the queries share each head of the keys and the values.
  bool enable_gqa = false;

  /// These choose the weights that are dropped, so the backward pass needs the same.
  std::uint64_t seed = 0;
  std::uint64_t offset = 0;
  /// One int64 that is mixed into `seed` on the device, so that a CUDA graph can change it.
  std::optional<TensorView> device_seed{};
};

/// `logsumexp` carries what a backward pass needs. It has the output's sizes without the last, and
/// is float32, or float64 for a float64 output. It is 0 for a query that sees no key.
void scaled_dot_product_attention(const TensorView& query, const TensorView& key,
                                  const TensorView& value, const AttentionOptions& options,
                                  const TensorView& output,
                                  const std::optional<TensorView>& logsumexp = {},
                                  Stream stream = {});

/// Those that are given are computed.
struct AttentionGradients {
  std::optional<TensorView> query{};
  std::optional<TensorView> key{};
  std::optional<TensorView> value{};
  std::optional<TensorView> attn_mask{};
};

void scaled_dot_product_attention_backward(const TensorView& grad_output, const TensorView& query,
                                           const TensorView& key, const TensorView& value,
                                           const AttentionOptions& options,
                                           const TensorView& output, const TensorView& logsumexp,
                                           const AttentionGradients& gradients, Stream stream = {});

}  // namespace tiletune

// The records of attention, and those that stand in for each of PyTorch's kernels.

#include <cmath>
#include <numeric>

#include "ops/attention/operands.h"
#include "ops/fill.h"
#include "ops/record/record.h"
#include "ops/shapes.h"

namespace tiletune::ops::attending {
namespace {

/// A dense result whose dimensions lie in memory in the order of `model`'s. So a projection that
/// was transposed to give the heads can be transposed back with no copy.
TensorView ordered_like(const TensorView& model, const Dims& sizes) {
  if (model.rank() != sizes.size() || std::ranges::count(model.strides(), 0) > 0)
    return result(model.dtype(), sizes);
  Dims order = sizes;
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end() - 1, [&](std::int64_t a, std::int64_t b) {
    return std::pair(model.strides()[b], a) < std::pair(model.strides()[a], b);
  });
  Dims strides = sizes;
  std::int64_t stride = 1;
  for (int place = sizes.size() - 1; place >= 0; --place) {
    strides[order[place]] = stride;
    stride *= std::max(sizes[order[place]], 1L);
  }
  return {nullptr, model.dtype(), sizes, strides};
}

AttentionOptions options_of(const Call& c) {
  AttentionOptions options{.attn_mask = c.optional("attn_mask"),
                           .dropout_p = c.get<double>("dropout_p"),
                           .is_causal = c.get<bool>("is_causal")};
  if (c.has("scale")) options.scale = c.get<double>("scale");
  return options;
}

AttentionOptions own_options_of(const Call& c) {
  AttentionOptions options = options_of(c);
  options.enable_gqa = c.get<bool>("enable_gqa");
  options.device_seed = c.optional("seed");
  return options;
}

void differentiate(const Call& c, const AttentionOptions& options, const TensorView& logsumexp) {
  scaled_dot_product_attention_backward(c["grad_output"], c["query"], c["key"], c["value"], options,
                                        c["output"], logsumexp,
                                        {c.optional("grad_query"), c.optional("grad_key"),
                                         c.optional("grad_value"), c.optional("grad_attn_mask")},
                                        c.stream);
}

constexpr Record forward_record{
    .name = "scaled_dot_product_attention",
    .signature =
        "(Tensor query, Tensor key, Tensor value, Tensor? attn_mask=None, float dropout_p=0.0, "
        "bool is_causal=False, float? scale=None, bool enable_gqa=False, Tensor? seed=None) "
        "-> output, logsumexp?",
    .results = [](const Call& c) -> Results {
      const Dims sizes =
          output_sizes(c.check(), c["query"], c["key"], c["value"], c.get<bool>("enable_gqa"));
      return {ordered_like(c["query"], sizes),
              result(logsumexp_type(c["query"].dtype()), without(sizes, sizes.size() - 1))};
    },
    .launch =
        [](const Call& c) {
          scaled_dot_product_attention(c["query"], c["key"], c["value"], own_options_of(c),
                                       c["output"], c.optional("logsumexp"), c.stream);
        },
    .backward = "scaled_dot_product_attention_backward",
    .autocast = Autocast::lowered_inputs,
    .has_own_function = true};

constexpr Record backward_record{
    .name = "scaled_dot_product_attention_backward",
    .signature =
        "(Tensor grad_output, Tensor query, Tensor key, Tensor value, Tensor? attn_mask, "
        "float dropout_p, bool is_causal, float? scale, bool enable_gqa, Tensor? seed, "
        "Tensor output, Tensor logsumexp) -> grad_query?, grad_key?, grad_value?, grad_attn_mask?",
    .results =
        [](const Call& c) {
          Results results;
          for (const char* name : {"query", "key", "value"})
            results.push_back(ordered_like(c[name], c[name].sizes()));
          results.push_back(result_like(c.optional("attn_mask").value_or(TensorView())));
          return results;
        },
    .launch = [](const Call& c) { differentiate(c, own_options_of(c), c["logsumexp"]); }};

// PyTorch picks one of several kernels. All keep the same logsumexp for their backward passes, so
// either side can do either pass.

constexpr std::string_view served_forward =
    "(Tensor query, Tensor key, Tensor value, Tensor? attn_mask=None, float dropout_p=0.0, "
    "bool is_causal=False, bool return_debug_mask=False, float? scale=None) -> output, logsumexp?";
constexpr std::string_view served_backward =
    "(Tensor grad_output, Tensor query, Tensor key, Tensor value, Tensor output, Tensor logsumexp, "
    "Tensor? attn_mask=None, float dropout_p=0.0, bool is_causal=False, float? scale=None) "
    "-> grad_query?, grad_key?, grad_value?, grad_attn_mask?";

/// Flash attention aligns a causal mask to the last query and key, and not to the first.
template <bool IsFlash>
AttentionOptions served_options_of(const Call& c) {
  AttentionOptions options = options_of(c);
  options.enable_gqa = true;
  if (options.dropout_p != 0) c.check().fail("dropout stays with PyTorch");
  if (IsFlash && options.is_causal && c["query"].size(-2) != c["key"].size(-2))
    c.check().fail("is_causal is aligned to the last key");
  return options;
}

/// So many of the positions of PyTorch's logsumexp, which may be padded, or have a last size of 1.
TensorView positions_of(const Call& c, std::int64_t first, std::int64_t end) {
  const TensorView& all = c["logsumexp"];
  if (c["query"].rank() != 4 || all.rank() < 3 || all.size(2) < end)
    c.check().fail("logsumexp has the unknown sizes {}", to_string(all.sizes()));
  return all.as_strided({all.size(0), all.size(1), end - first},
                        {all.stride(0), all.stride(1), all.stride(2)}, first * all.stride(2));
}

template <bool IsFlash>
void serve_forward(const Call& c) {
  if (c.get<bool>("return_debug_mask")) c.check().fail("return_debug_mask stays with PyTorch");
  const AttentionOptions options = served_options_of<IsFlash>(c);
  const std::int64_t length = c["query"].size(-2);
  std::optional<TensorView> logsumexp;
  if (c.has("logsumexp") && c["logsumexp"].numel() > 0) logsumexp = positions_of(c, 0, length);
  scaled_dot_product_attention(c["query"], c["key"], c["value"], options, c["output"], logsumexp,
                               c.stream);
  if (logsumexp && c["logsumexp"].size(2) > length)
    fill(positions_of(c, length, c["logsumexp"].size(2)), INFINITY, c.stream);
}

template <bool IsFlash>
void serve_backward(const Call& c) {
  differentiate(c, served_options_of<IsFlash>(c), positions_of(c, 0, c["query"].size(-2)));
}

const Registration attention_records[] = {
    forward_record,
    backward_record,
    {{.name = "attention",
      .signature = served_forward,
      .launch = serve_forward<false>,
      .serves = "_scaled_dot_product_cudnn_attention(query, key, value, attn_mask, _, dropout_p, "
                "is_causal, return_debug_mask, scale); "
                "_scaled_dot_product_efficient_attention(query, key, value, attn_mask, _, "
                "dropout_p, is_causal, scale); "
                "_scaled_dot_product_flash_attention_for_cpu(query, key, value, dropout_p, "
                "is_causal, attn_mask, scale)"}},
    {{.name = "attention_backward",
      .signature = served_backward,
      .launch = serve_backward<false>,
      .serves = "_scaled_dot_product_cudnn_attention_backward(grad_output, query, key, value, "
                "output, logsumexp, _, _, attn_mask, _, _, _, _, dropout_p, is_causal, scale); "
                "_scaled_dot_product_efficient_attention_backward(grad_output, query, key, value, "
                "attn_mask, output, logsumexp, _, _, dropout_p, _, is_causal, scale); "
                "_scaled_dot_product_flash_attention_for_cpu_backward(grad_output, query, key, "
                "value, output, logsumexp, dropout_p, is_causal, attn_mask, scale)"}},
    {{.name = "flash_attention",
      .signature = served_forward,
      .launch = serve_forward<true>,
      .serves = "_scaled_dot_product_flash_attention(query, key, value, dropout_p, is_causal, "
                "return_debug_mask, scale)"}},
    {{.name = "flash_attention_backward",
      .signature = served_backward,
      .launch = serve_backward<true>,
      .serves = "_scaled_dot_product_flash_attention_backward(grad_output, query, key, value, "
                "output, logsumexp, _, _, _, _, dropout_p, is_causal, _, _, scale)"}}};

}  // namespace
}  // namespace tiletune::ops::attending

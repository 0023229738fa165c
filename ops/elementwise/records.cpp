#include "ops/elementwise/records.h"

#include <numbers>

namespace tiletune::ops {
namespace symbolic {
namespace {

using std::numbers::inv_sqrtpi, std::numbers::sqrt2;

/// For an operator that is constant wherever it has a slope.
Gradients zero(const Terms&) { return {}; }

Gradients of_quotient(const Terms& t) { return {t.g / t.b, -t.g * (t.y / t.b)}; }

/// The part of the gradient of a maximum or a minimum that an operand gets. A tie splits it.
Symbol share(const Terms& t, const Symbol& loses) {
  return where(loses, 0, where(eq(t.a, t.b), t.g / 2, t.g));
}

Gradients of_power(const Terms& t) {
  const auto& [g, y, base, exponent, unused] = t;
  // The inner masks keep second derivatives finite, and give the base the result's type.
  const Symbol by_base = g * exponent * pow(base, where(eq(exponent, 0), 1, exponent - 1));
  return {where(eq(exponent, 0), 0, by_base),
          where(both(eq(base, 0), exponent >= 0), 0, g * y * log(where(true, base, y)))};
}

Gradients of_clamp(const Terms& t) {
  const auto& [g, y, x, low, high] = t;
  return {where(both(x >= low, x <= high), g, 0), where(both(x < low, low < high), g, 0),
          where(either(x > high, high < low), g, 0)};
}

/// An activation's slope is 0 or 1 this far out, even in float64. Further out, its formula would
/// multiply zero by an infinity.
Symbol saturated(const Symbol& x) { return clamp(x, -1000, 1000); }

Gradients of_silu(const Terms& t) {
  const Symbol x = saturated(t.a);
  return {t.g * (sigmoid(x) * (1 + x * (1 - sigmoid(x))))};
}

Gradients of_celu(const Terms& t) {
  const Symbol exponent = where(t.a > 0, 0, t.a / t.b);
  return {t.g * exp(exponent), t.g * (exp(exponent) * (1 - exponent) - 1)};
}

Gradients of_elu(const Terms& t) {
  const Symbol below = where(t.a > 0, 0, t.a);
  return {where(t.a > 0, t.g, t.g * t.b * exp(below)), t.g * expm1(below)};
}

Gradients of_softplus(const Terms& t) {
  const auto& [g, y, x, beta, limit] = t;
  const Symbol is_linear = x * beta > limit;
  const Symbol slope = sigmoid(x * beta);
  return {where(is_linear, g, g * slope), where(is_linear, 0, g * (x * slope - y) / beta)};
}

Gradients of_fmax(const Terms& t) {
  const Symbol is_first = either(t.a >= t.b, isnan(t.b));
  return {where(is_first, t.g, 0), where(is_first, 0, t.g)};
}

Gradients of_gelu(const Terms& t) {
  const Symbol x = saturated(t.a);
  return {t.g * ((1 + erf(x * (1 / sqrt2))) * 0.5 + x * exp(-0.5 * x * x) * (inv_sqrtpi / sqrt2))};
}

Gradients of_gelu_tanh(const Terms& t) {
  constexpr double scale = 2 * sqrt2 * inv_sqrtpi;
  const Symbol x = saturated(t.a);
  const Symbol s = sigmoid(scale * x * (1 + 0.044715 * x * x));
  return {t.g * (s * (1 + x * (1 - s) * scale * (1 + 3 * 0.044715 * x * x)))};
}

using T = const Terms&;
using G = Gradients;
constexpr std::string_view unary = "input, out";
constexpr std::string_view binary = "input, other, out";
constexpr std::string_view activation = "input, inplace";

// A derivative should use the result `y` where it can, since the operands may then be changed in
// place after the call. A gradient that is `g` itself shares its memory, as PyTorch's must too.
constexpr ElementwiseRecord records[] = {
    {.name = "add",
     .signature = "input, other",
     .derivative = [](T t) { return G{t.g, t.g}; },
     .serves = "add.Tensor(input, other)"},
    {"add_scaled", "input, other, alpha", [](T t) { return G{t.g, t.g * t.c, t.g * t.b}; }},
    {.name = "sub",
     .signature = "input, other",
     .derivative = [](T t) { return G{t.g, -t.g}; },
     .serves = "sub.Tensor(input, other)"},
    {"sub_scaled", "input, other, alpha", [](T t) { return G{t.g, -t.g * t.c, -t.g * t.b}; }},
    {.name = "mul",
     .signature = binary,
     .derivative = [](T t) { return G{t.g * t.b, t.g * t.a}; },
     .serves = "mul.Tensor(input, other)"},
    {.name = "div",
     .signature = "input, other",
     .derivative = of_quotient,
     .serves = "div.Tensor(input, other)"},
    {"div_fast", "input, other", of_quotient},
    {"div_trunc", "input, other", zero},
    {"div_floor", "input, other", zero},
    {"neg", unary, [](T t) { return G{-t.g}; }},
    {"abs", unary, [](T t) { return G{where(t.a > 0, t.g, where(t.a < 0, -t.g, 0))}; }},
    {"frac", unary, [](T t) { return G{t.g}; }},
    {"floor", unary, zero},
    {"ceil", unary, zero},
    {"trunc", unary, zero},
    {"round", "input", zero},
    {"round_to", "input, power", zero},
    {"sign", unary, zero},
    {"sgn", unary, zero},
    {"reciprocal", unary, [](T t) { return G{-t.g * t.y * t.y}; }, true},
    {"expm1", unary, [](T t) { return G{t.g * (t.y + 1)}; }, true},
    {"log1p", unary, [](T t) { return G{t.g / (t.a + 1)}; }, true},
    {"exp", unary, [](T t) { return G{t.g * t.y}; }, true},
    {"log", unary, [](T t) { return G{t.g / t.a}; }, true},
    {"sqrt", unary, [](T t) { return G{t.g / (2 * t.y)}; }},
    {"rsqrt", unary, [](T t) { return G{-0.5 * t.g * t.y * t.y * t.y}; }, true},
    {"pow", "input, exponent, out", of_power, true},
    {"sin", unary, [](T t) { return G{t.g * cos(t.a)}; }},
    {"cos", unary, [](T t) { return G{-t.g * sin(t.a)}; }},
    {"atan", unary, [](T t) { return G{t.g / (t.a * t.a + 1)}; }},
    {"cosh", unary, [](T t) { return G{t.g * (cosh(t.a) * tanh(t.a))}; }, true},
    {"acosh", unary, [](T t) { return G{t.g * rsqrt(t.a * t.a - 1)}; }},
    {"tanh", unary, [](T t) { return G{t.g * (1 - t.y * t.y)}; }},
    {"erf", unary, [](T t) { return G{t.g * exp(-t.a * t.a) * (2 * inv_sqrtpi)}; }},
    {"sigmoid", unary, [](T t) { return G{t.g * t.y * (1 - t.y)}; }},
    {"relu", activation, [](T t) { return G{where(t.y <= 0, 0, t.g)}; }},
    {"silu", activation, of_silu},
    {.name = "celu", .signature = "input, alpha=1.0, inplace", .derivative = of_celu, .nonzero = 1},
    {"elu", "input, alpha=1.0, inplace", of_elu},
    {"leaky_relu", "input, negative_slope=0.01, inplace",
     [](T t) { return G{where(t.a > 0, t.g, t.g * t.b), where(t.a > 0, 0, t.g * t.a)}; }},
    {"softplus", "input, beta=1.0, threshold=20.0, out", of_softplus, true},
    {"hardswish", activation,
     [](T t) {
       return G{where(t.a <= -3, 0, where(t.a < 3, t.g * (t.a * (1.0 / 3) + 0.5), t.g))};
     }},
    {"threshold", "input, threshold, value, inplace",
     [](T t) { return G{where(t.a <= t.b, 0, t.g), std::nullopt, where(t.a <= t.b, t.g, 0)}; }},
    {"gelu", "input", of_gelu},
    {"gelu_tanh", "input", of_gelu_tanh},
    {"minimum", binary, [](T t) { return G{share(t, t.a > t.b), share(t, t.b > t.a)}; }},
    {"maximum", binary, [](T t) { return G{share(t, t.a < t.b), share(t, t.b < t.a)}; }},
    {"fmax", binary, of_fmax},
    {"clamp", "input, min, max", of_clamp},
    {"clamp_min", "input, min",
     [](T t) { return G{where(t.a >= t.b, t.g, 0), where(t.a < t.b, t.g, 0)}; }},
    {"clamp_max", "input, max",
     [](T t) { return G{where(t.a <= t.b, t.g, 0), where(t.a > t.b, t.g, 0)}; }},
    {"eq", binary, zero},
    {"ne", binary, zero},
    {"lt", binary, zero},
    {"le", binary, zero},
    {"gt", binary, zero},
    {"ge", binary, zero},
    {"isnan", unary, zero},
    {"isinf", unary, zero},
    {"signbit", unary, zero},
    {"bitwise_and", binary, zero},
    {"bitwise_or", binary, zero},
    {"bitwise_xor", binary, zero},
    {"bitwise_not", unary, zero},
    {.name = "where",
     .signature = "condition, input, other, out",
     .derivative = [](T t) { return G{std::nullopt, where(t.a, t.g, 0), where(t.a, 0, t.g)}; },
     .serves = "where.self(condition, input, other)"},
    // The gradient of x is a copy, as it is for where(mask, x + y, x) in PyTorch.
    {"masked_add", "x, y, mask", [](T t) { return G{t.g * 1, where(t.c, t.g, 0)}; }},
    {"widen", "input", [](T t) { return G{t.g}; }},
};

}  // namespace
}  // namespace symbolic

std::span<const ElementwiseRecord> elementwise_records() { return symbolic::records; }

const ElementwiseRecord* find_elementwise_record(std::string_view name) {
  const auto* const found = std::ranges::find(symbolic::records, name, &ElementwiseRecord::name);
  return found == std::end(symbolic::records) ? nullptr : found;
}

}  // namespace tiletune::ops

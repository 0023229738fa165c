// The elementwise operators. Each can run at once, as `add(a, b, c)`, or without its output be part
// of an expression that `assign` runs as one kernel: `assign(c, gelu(a + b) * 2)`.
#pragma once

#include <tuple>

#include "tiletune/fused.h"

// Not for users. X(name, operands, how the result's type follows from theirs: see
// ops/elementwise/typing.cpp)
// clang-format off
#define TILETUNE_ELEMENTWISE_OPERATORS(X) \
  X(add, 2, promoted)         \
  X(add_scaled, 3, scaled)    \
  X(sub, 2, numeric)          \
  X(sub_scaled, 3, scaled)    \
  X(mul, 2, promoted)         \
  X(div, 2, floating)         \
  X(div_fast, 2, floating)    \
  X(div_trunc, 2, numeric)    \
  X(div_floor, 2, numeric)    \
  X(neg, 1, numeric)          \
  X(abs, 1, promoted)         \
  X(frac, 1, floats_only)     \
  X(floor, 1, numeric)        \
  X(ceil, 1, numeric)         \
  X(trunc, 1, numeric)        \
  X(round, 1, numeric)        \
  X(round_to, 2, floats_only) \
  X(sign, 1, promoted)        \
  X(sgn, 1, promoted)         \
  X(reciprocal, 1, floating)  \
  X(expm1, 1, floating)       \
  X(log1p, 1, floating)       \
  X(exp, 1, floating)         \
  X(log, 1, floating)         \
  X(sqrt, 1, floating)        \
  X(rsqrt, 1, floating)       \
  X(pow, 2, numeric)          \
  X(sin, 1, floating)         \
  X(cos, 1, floating)         \
  X(atan, 1, floating)        \
  X(cosh, 1, floating)        \
  X(acosh, 1, floating)       \
  X(tanh, 1, floating)        \
  X(erf, 1, floating)         \
  X(sigmoid, 1, floating)     \
  X(relu, 1, numeric)         \
  X(silu, 1, floats_only)     \
  X(celu, 2, floats_only)     \
  X(elu, 2, floats_only)      \
  X(leaky_relu, 2, floats_only)\
  X(softplus, 3, floats_only) \
  X(hardswish, 1, floats_only)\
  X(threshold, 3, as_input)   \
  X(gelu, 1, floats_only)     \
  X(gelu_tanh, 1, floats_only)\
  X(minimum, 2, promoted)     \
  X(maximum, 2, promoted)     \
  X(fmax, 2, promoted)        \
  X(clamp, 3, promoted)       \
  X(clamp_min, 2, promoted)   \
  X(clamp_max, 2, promoted)   \
  X(eq, 2, comparison)        \
  X(ne, 2, comparison)        \
  X(lt, 2, comparison)        \
  X(le, 2, comparison)        \
  X(gt, 2, comparison)        \
  X(ge, 2, comparison)        \
  X(isnan, 1, comparison)     \
  X(isinf, 1, comparison)     \
  X(signbit, 1, comparison)   \
  X(bitwise_and, 2, integral) \
  X(bitwise_or, 2, integral)  \
  X(bitwise_xor, 2, integral) \
  X(bitwise_not, 1, integral) \
  X(where, 3, mask_first)     \
  X(masked_add, 3, mask_last)
// clang-format on

namespace tiletune {

/// Its type holds the operators, and its value refers to the tensors, which it must not outlive.
template <class Operator, class... Operands>
struct Expression {
  std::tuple<Operands...> operands;
};

namespace detail {

template <class T>
struct Term {
  using Type = Value;
  static constexpr int leaves = 1;

  static int add_to(Graph&, int& next_leaf) { return next_leaf++; }
  static void collect(const Value& value, Value*& next) { *next++ = value; }
};

template <class Operator, class... Operands>
struct Term<Expression<Operator, Operands...>> {
  using Type = Expression<Operator, Operands...>;
  static constexpr int leaves = (Term<Operands>::leaves + ...);

  static int add_to(Graph& graph, int& next_leaf) {
    Graph::Node node{
        Operator::name, {Term<Operands>::add_to(graph, next_leaf)...}, Operator::value};
    graph.nodes.push_back(std::move(node));
    return graph.input_count + static_cast<int>(graph.nodes.size()) - 1;
  }

  static void collect(const Type& expression, Value*& next) {
    std::apply([&](const Operands&... operand) { (Term<Operands>::collect(operand, next), ...); },
               expression.operands);
  }
};

template <class T>
concept Symbolic = std::derived_from<T, TensorView> || !std::same_as<typename Term<T>::Type, Value>;

/// Tensors, expressions and numbers, but not numbers alone.
template <class... T>
concept Terms = (Symbolic<T> || ...) && ((Symbolic<T> || std::convertible_to<T, Scalar>) && ...);

template <class Operator, class... T>
Expression<Operator, typename Term<T>::Type...> make_expression(const T&... operands) {
  return {{typename Term<T>::Type(operands)...}};
}

template <DType To>
struct Cast {
  static constexpr const char* name = "cast";
  static constexpr int value = static_cast<int>(To);
};

}  // namespace detail

/// Runs an expression as one kernel. Its numbers are run-time values.
template <class Operator, class... Operands>
void assign(const TensorView& output, const Expression<Operator, Operands...>& expression,
            Stream stream = {}) {
  using Term = detail::Term<Expression<Operator, Operands...>>;
  static_assert(Term::leaves < max_arguments, "an expression has at most 31 tensors and numbers");
  static const detail::Fused& fused = *[] {
    detail::Graph graph{Term::leaves};
    int next_leaf = 0;
    graph.outputs = {Term::add_to(graph, next_leaf)};
    return new detail::Fused(graph.nodes.size() == 1 ? Operator::name : "fused", graph);
  }();
  std::array<Value, Term::leaves> inputs;
  Value* next = inputs.data();
  Term::collect(expression, next);
  fused(inputs, {&output, 1}, stream);
}

/// Runs several expressions as one kernel, each into its own output.
template <class... Expressions>
void assign(const std::array<TensorView, sizeof...(Expressions)>& outputs,
            const std::tuple<Expressions...>& expressions, Stream stream = {}) {
  static const detail::Fused& fused = *[] {
    detail::Graph graph{(detail::Term<Expressions>::leaves + ...)};
    int next_leaf = 0;
    graph.outputs = {detail::Term<Expressions>::add_to(graph, next_leaf)...};
    return new detail::Fused("fused", graph);
  }();
  std::array<Value, (detail::Term<Expressions>::leaves + ...)> inputs;
  Value* next = inputs.data();
  std::apply(
      [&](const Expressions&... one) { (detail::Term<Expressions>::collect(one, next), ...); },
      expressions);
  fused(inputs, outputs, stream);
}

/// Converts to any type, and broadcasts.
void copy(const TensorView& input, const TensorView& output, Stream stream = {});

template <DType To, detail::Terms T>
auto cast(const T& operand) {
  return detail::make_expression<detail::Cast<To>>(operand);
}

#define TILETUNE_PARAMETERS_1 const Value& a
#define TILETUNE_PARAMETERS_2 TILETUNE_PARAMETERS_1, const Value& b
#define TILETUNE_PARAMETERS_3 TILETUNE_PARAMETERS_2, const Value& c
#define TILETUNE_ARGUMENTS_1 a
#define TILETUNE_ARGUMENTS_2 a, b
#define TILETUNE_ARGUMENTS_3 a, b, c
#define TILETUNE_DEFINE(op, count, typing)                                                 \
  namespace detail {                                                                       \
  struct Operator_##op {                                                                   \
    static constexpr const char* name = #op;                                               \
    static constexpr int value = 0;                                                        \
  };                                                                                       \
  }                                                                                        \
  template <class... T>                                                                    \
    requires(sizeof...(T) == (count) && detail::Terms<T...>)                               \
  auto op(const T&... operands) {                                                          \
    return detail::make_expression<detail::Operator_##op>(operands...);                    \
  }                                                                                        \
  template <class Operator = detail::Operator_##op>                                        \
  void op(TILETUNE_PARAMETERS_##count, const TensorView& output, Stream stream = {}) {     \
    assign(output, detail::make_expression<Operator>(TILETUNE_ARGUMENTS_##count), stream); \
  }
TILETUNE_ELEMENTWISE_OPERATORS(TILETUNE_DEFINE)

#define TILETUNE_INFIX(symbol, op)               \
  template <class A, class B>                    \
    requires detail::Terms<A, B>                 \
  auto operator symbol(const A& a, const B& b) { \
    return op(a, b);                             \
  }
TILETUNE_INFIX(+, add)
TILETUNE_INFIX(-, sub)
TILETUNE_INFIX(*, mul)
TILETUNE_INFIX(/, div)
TILETUNE_INFIX(<, lt)
TILETUNE_INFIX(<=, le)
TILETUNE_INFIX(>, gt)
TILETUNE_INFIX(>=, ge)

auto operator-(const detail::Terms auto& operand) { return neg(operand); }

#undef TILETUNE_PARAMETERS_1
#undef TILETUNE_PARAMETERS_2
#undef TILETUNE_PARAMETERS_3
#undef TILETUNE_ARGUMENTS_1
#undef TILETUNE_ARGUMENTS_2
#undef TILETUNE_ARGUMENTS_3
#undef TILETUNE_DEFINE
#undef TILETUNE_INFIX

}  // namespace tiletune

// Tensors that a caller may leave out.
#pragma once

#include "../tile/memory.cuh"

namespace tiletune::lines {

/// An empty tensor of bool stands for one that the caller left out.
template <class V>
inline constexpr bool is_given = !is_same<ElementOf<V>, bool>;

/// What is fetched in place of an absent tensor.
struct Constant {
  float value;

  template <class T>
  __forceinline__ T values() const {
    return value;
  }
};

template <class V>
__forceinline__ auto fetch_or(const V& view, auto tile, float otherwise) {
  if constexpr (is_given<V>) {
    return fetch(view, tile);
  } else {
    return Constant{otherwise};
  }
}

template <class T, class V>
__forceinline__ T element_or(const V& vector, int index, T otherwise) {
  return is_given<V> ? static_cast<T>(vector(index)) : otherwise;
}

template <class V>
__forceinline__ void store_if_given(const V& view, auto tile, const auto& values) {
  if constexpr (is_given<V>) store(view, tile, values);
}

}  // namespace tiletune::lines

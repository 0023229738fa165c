#pragma once

#include <concepts>
#include <cstdint>
#include <string_view>
#include <type_traits>

namespace tiletune {

/// Caches store these numbers, so a new type goes last. Do not rely on their order.
enum class DType : std::uint8_t {
  boolean,
  uint8,
  int8,
  uint16,
  int16,
  uint32,
  int32,
  uint64,
  int64,
  float16,
  bfloat16,
  float32,
  float64,
  /// The 8-bit floats are for conversions and for your own kernels. Other operators refuse them.
  float8_e4m3fn,
  float8_e5m2,
};

/// PyTorch's name for the type.
std::string_view name_of(DType dtype);

/// Its name in device code, such as "long long" or "tiletune::float16".
std::string_view cuda_name_of(DType dtype);

namespace detail {
inline constexpr std::uint8_t element_sizes[] = {1, 1, 1, 2, 2, 4, 4, 8, 8, 2, 2, 4, 8, 1, 1};
inline constexpr int dtype_count = sizeof(element_sizes);
}  // namespace detail

/// Bytes per element.
constexpr int size_of(DType dtype) { return detail::element_sizes[static_cast<int>(dtype)]; }

constexpr bool is_floating(DType dtype) { return dtype >= DType::float16; }

/// The C++ types that have a DType.
template <class T>
concept Number = std::is_arithmetic_v<T> && sizeof(T) <= 8;

template <Number T>
inline constexpr DType dtype_of = [] {
  using enum DType;
  if (std::same_as<std::remove_cv_t<T>, bool>) return boolean;
  if (std::floating_point<T>) return sizeof(T) == 4 ? float32 : float64;
  if (sizeof(T) == 1) return std::is_signed_v<T> ? int8 : uint8;
  if (sizeof(T) == 2) return std::is_signed_v<T> ? int16 : uint16;
  if (sizeof(T) == 4) return std::is_signed_v<T> ? int32 : uint32;
  return std::is_signed_v<T> ? int64 : uint64;
}();

/// One number, as a bool, an int64, a uint64 or a float64.
class Scalar {
 public:
  template <Number T = int>
  constexpr Scalar(T value = 0)
      : dtype_(std::floating_point<T>                                          ? DType::float64
               : dtype_of<T> == DType::boolean || dtype_of<T> == DType::uint64 ? dtype_of<T>
                                                                               : DType::int64) {
    if constexpr (std::floating_point<T>) {
      real_ = value;
    } else {
      integer_ = static_cast<std::int64_t>(+value);
    }
  }

  constexpr DType dtype() const { return dtype_; }

  template <Number T>
  constexpr T as() const {
    if (dtype_ == DType::float64) return static_cast<T>(real_);
    if (dtype_ == DType::uint64) return static_cast<T>(static_cast<std::uint64_t>(integer_));
    return static_cast<T>(integer_);
  }

 private:
  DType dtype_;
  std::int64_t integer_ = 0;
  double real_ = 0;
};

}  // namespace tiletune

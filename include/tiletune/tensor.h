#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tiletune/dtype.h"
#include "tiletune/error.h"
#include "tiletune/stream.h"

namespace tiletune {

inline constexpr int max_rank = 8;

/// Stands for the device that is current in the calling thread.
inline constexpr int current_device = -1;

/// Sizes, strides or dimension numbers: at most `max_rank` integers, held without the heap.
class Dims {
 public:
  Dims() {}  // NOLINT(modernize-use-equals-default): `Dims{}` would then zero the unused values
  Dims(std::initializer_list<std::int64_t> values) : Dims(std::span(values)) {}
  Dims(const std::vector<std::int64_t>& values) : Dims(std::span(values)) {}
  explicit Dims(std::span<const std::int64_t> values) {
    for (const std::int64_t value : values) push_back(value);
  }

  // Every call copies several of these, and most are short.
  Dims(const Dims& other) noexcept { *this = other; }
  Dims& operator=(const Dims& other) noexcept {  // NOLINT(bugprone-unhandled-self-assignment)
    size_ = other.size_;
    for (int i = 0; i < max_rank && i < size_; ++i) values_[i] = other.values_[i];
    return *this;
  }

  void push_back(std::int64_t value) {
    if (size_ == max_rank) throw Error("tiletune: a tensor has at most 8 dimensions");
    values_[size_++] = value;
  }

  int size() const { return size_; }
  bool empty() const { return size_ == 0; }
  std::int64_t operator[](int i) const { return values_[i]; }
  std::int64_t& operator[](int i) { return values_[i]; }
  const std::int64_t* begin() const { return values_.data(); }
  const std::int64_t* end() const { return values_.data() + size_; }
  std::int64_t* begin() { return values_.data(); }
  std::int64_t* end() { return values_.data() + size_; }

  bool operator==(const Dims& other) const {
    return std::ranges::equal(*this, other, std::equal_to{});
  }

 private:
  std::array<std::int64_t, max_rank> values_;
  int size_ = 0;
};

/// Such as "[4096, 128]".
std::string to_string(const Dims& dims);

/// Device memory that someone else owns, seen as a strided tensor. Strides count elements.
class TensorView {
 public:
  /// An empty vector.
  TensorView() = default;
  /// A contiguous tensor.
  TensorView(const void* data, DType dtype, const Dims& sizes);
  TensorView(const void* data, DType dtype, const Dims& sizes, const Dims& strides,
             int device = current_device);
  template <Number T>
  TensorView(const T* data, const Dims& sizes) : TensorView(data, dtype_of<T>, sizes) {}

  void* data() const { return data_; }
  DType dtype() const { return dtype_; }
  int device() const { return device_; }
  int rank() const { return sizes_.size(); }
  const Dims& sizes() const { return sizes_; }
  const Dims& strides() const { return strides_; }
  std::int64_t numel() const { return numel_; }

  /// A negative `dim` counts from the end.
  std::int64_t size(int dim) const { return sizes_[wrap(dim)]; }
  std::int64_t stride(int dim) const { return strides_[wrap(dim)]; }

  bool is_contiguous() const { return contiguous_; }

  /// From the lowest byte of any element to the highest.
  std::span<std::byte> extent() const {
    if (!contiguous_) return strided_extent();
    return {static_cast<std::byte*>(data_), static_cast<std::size_t>(numel_ * size_of(dtype_))};
  }

  /// A contiguous tensor as a vector.
  TensorView flattened() const {
    if (!contiguous_) throw Error("tiletune: only a contiguous tensor can be flattened");
    TensorView vector;
    vector.data_ = data_;
    vector.dtype_ = dtype_;
    vector.device_ = device_;
    vector.numel_ = vector.sizes_[0] = numel_;
    return vector;
  }

  /// The same memory with other sizes and strides, starting `offset` elements further on.
  TensorView as_strided(const Dims& sizes, const Dims& strides, std::int64_t offset = 0) const;

 private:
  int wrap(int dim) const;
  std::span<std::byte> strided_extent() const;

  void* data_ = nullptr;
  DType dtype_ = DType::float32;
  bool contiguous_ = true;
  int device_ = current_device;
  std::int64_t numel_ = 0;
  Dims sizes_{0};
  Dims strides_{1};
};

/// A contiguous tensor that owns its memory, for programs that have no tensor type of their own.
/// Copies share the memory. Reading and writing wait for all the work on the device.
class Tensor : public TensorView {
 public:
  /// The elements are not initialised. With a stream it is a temporary from that stream's
  /// allocator, for work on that stream alone, and may be destroyed as soon as the work is queued.
  explicit Tensor(const Dims& sizes, DType dtype = DType::float32, int device = current_device,
                  std::optional<Stream> stream = std::nullopt);

  /// Sets every element, converting the values to this tensor's type.
  template <Number T>
  void write(const std::vector<T>& values) const {
    write(values.data(), dtype_of<T>, values.size());
  }

  template <Number T>
  std::vector<T> read() const {
    std::vector<T> values(numel());
    read(values.data(), dtype_of<T>);
    return values;
  }

  /// The same for host memory of any type.
  void write(const void* values, DType dtype, std::size_t count) const;
  void read(void* values, DType dtype) const;

 private:
  std::shared_ptr<void> memory_;
};

}  // namespace tiletune

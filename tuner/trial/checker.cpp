#include "tuner/trial/checker.h"

#include "tuner/basics/errors.h"

namespace tiletune::detail {
namespace {

// Guards for generated data. A large negative number around outputs shows an overrun that leaves a
// small positive one alone, as relu does. A large one around inputs spoils a maximum, as NaN need
// not.
constexpr unsigned char generated_output_guard = 0xf1;
constexpr unsigned char generated_input_guard = 0x71;

struct Tolerance {
  double relative;
  /// The type's least step, which is all the precision that its subnormals have.
  double absolute;
};

/// One step of an 8-bit float, and two of a 16-bit one. The wider ones leave room for long sums in
/// another order.
Tolerance tolerance_of(DType dtype) {
  if (dtype == DType::float8_e4m3fn) return {0x1p-3, 0x1p-9};
  if (dtype == DType::float8_e5m2) return {0x1p-2, 0x1p-16};
  if (dtype == DType::float16) return {0x1p-9, 0x1p-24};
  if (dtype == DType::bfloat16) return {0x1p-6, 0x1p-133};
  if (dtype == DType::float32) return {1e-4, 0x1p-149};
  return {1e-10, 0};
}

bool is_float_tensor(const Argument& argument) {
  return argument.is_tensor() && is_floating(argument.tensor.dtype());
}

trial::Comparison same_bytes(const std::byte* got, const std::byte* expected, std::size_t bytes) {
  const bool in_words = (reinterpret_cast<std::uintptr_t>(got) | bytes) % 8 == 0;
  return {got,
          expected,
          static_cast<long long>(in_words ? bytes / 8 : bytes),
          in_words ? trial::Element::bits64 : trial::Element::bits8,
          0,
          0,
          0,
          nullptr};
}

bool any(const trial::Findings& found) { return found.wrong + found.skipped + found.stray > 0; }

// A kernel may happen to write the poison's own bits, as one byte in 256 has them. So only an
// element that also keeps a second poison is unwritten.
std::vector<std::uint64_t> unwritten_counts(std::span<const trial::Findings> findings) {
  std::vector<std::uint64_t> counts;
  for (const trial::Findings& found : findings) counts.push_back(found.filled);
  return counts;
}

}  // namespace

double usual_tolerance(DType dtype) { return tolerance_of(dtype).relative; }

Checker::Checker(Device& device, TrialKernels& kernels, const TrialSetup& setup,
                 const std::byte* snapshot)
    : device_(device),
      stream_(device.trial_stream()),
      kernels_(kernels),
      tolerance_(setup.tolerance),
      tolerance_of_largest_(setup.tolerance_of_largest),
      partial_outputs_(setup.partial_outputs),
      integer_tolerance_(setup.integer_tolerance),
      arena_(setup.arguments),
      snapshot_(snapshot),
      work_(device, arena_.bytes),
      arguments_(arena_.relocate(setup.arguments, work_.data())),
      generated_arguments_(arguments_),
      guard_(device, guard_bytes + allocation_alignment) {
  for (const Argument& copy : arena_.relocate(setup.arguments, const_cast<std::byte*>(snapshot))) {
    replaceable_.push_back(copy.is_read() && (is_float_tensor(copy) || scale_of(copy) == 0));
  }
  for (Argument& argument : generated_arguments_) {
    if (is_floating(argument.value.dtype()) && argument.value.as<double>() == 0)
      argument.value = 0.75;
  }
}

Verdict Checker::set_reference(const Executable& plan, bool generate) {
  expected_ = {};
  std::string unwritten;
  for (const Data data : {generated, real}) {
    if (data == generated && !generate) continue;
    if (Verdict verdict = run(plan, data); verdict.status != status::ok) return verdict;
    Expectation& expected =
        expected_[data].emplace(Expectation{Buffer(device_, arena_.written_bytes), {}});
    device_.copy(expected.image.data(), work_.data(), arena_.written_bytes, stream_);
    for (const Argument& argument : arguments_) {
      expected.scales.push_back(argument.is_written() ? scale_of(argument) : 0);
    }
    if (partial_outputs_) continue;
    if (std::string found = find_unwritten(plan, data); !found.empty()) unwritten = found;
  }

  // Sums of centred data come to almost nothing, though their rounding errors do not. Random signs
  // undo the centring, and show how large the results of such inputs usually are.
  if (generate) {
    if (Verdict verdict = run(plan, real_with_random_signs); verdict.status != status::ok)
      return verdict;
    for (std::size_t i = 0; i < arguments_.size(); ++i) {
      double& scale = expected_[real].value().scales[i];
      if (arguments_[i].is_written()) scale = std::max(scale, scale_of(arguments_[i]));
    }
  }
  device_.synchronize(stream_);
  return {.detail = unwritten};
}

std::vector<trial::Findings> Checker::run_again(const Executable& plan, Data data,
                                                bool with_other_poison) {
  run(plan, data, with_other_poison);
  return kernels_.compare(output_comparisons(data, work_.data()));
}

std::string Checker::find_unwritten(const Executable& reference, Data data) {
  const std::vector<trial::Findings> findings = run_again(reference, data, true);
  // A result that repeats, but changes with the poison, was made from the poison.
  if (const auto read = std::ranges::find_if(findings, any); read != findings.end()) {
    if (std::ranges::any_of(run_again(reference, data, false), any)) return "";
    return fmt::format("argument {} is read before it is written, so it must be marked inout",
                       read - findings.begin());
  }
  const std::vector<std::uint64_t> counts = unwritten_counts(findings);
  const auto found = std::ranges::find_if(counts, std::identity{});
  if (found == counts.end()) return "";

  Expectation& expected = expected_[data].value();
  expected.unwritten = counts;
  expected.second_image = Buffer(device_, arena_.written_bytes);
  device_.copy(expected.second_image.data(), work_.data(), arena_.written_bytes, stream_);
  const auto argument = found - counts.begin();
  return fmt::format("in argument {}, {} of {} elements are not written", argument, *found,
                     arguments_[argument].tensor.numel());
}

bool Checker::is_poisoned(const Argument& argument) const {
  const auto* const address = static_cast<const std::byte*>(argument.tensor.data());
  return std::ranges::any_of(arena_.regions, [&](const Arena::Region& region) {
    const std::byte* const start = work_.data() + region.offset;
    return !region.is_read && address >= start && address < start + region.bytes;
  });
}

Verdict Checker::check(const Executable& plan) {
  std::vector<std::pair<Data, Bounds>> runs;
  const auto findings = kernels_.compare_during([&](const TrialKernels::Compare& compare) {
    for (const Data data : {generated, real}) {
      if (!expected_[data]) continue;
      start(plan, data);
      compare(runs.emplace_back(data, bounds_of(plan, data)).second.comparisons);
      compare(output_comparisons(data, expected_[data].value().second_image.data()));
    }
  });

  std::span<const trial::Findings> rest = findings;
  const auto next = [&](std::size_t count) {
    return std::exchange(rest, rest.subspan(count)).first(count);
  };
  for (const auto& [data, bounds] : runs) {
    Verdict verdict = bounds.judge(next(bounds.places.size()));
    if (verdict.status == status::ok) verdict = judge_outputs(next(arguments_.size()), data);
    if (verdict.status != status::ok) return verdict;
  }
  bool writes_more = false;
  for (const auto& [data, bounds] : runs) {
    const std::vector<std::uint64_t>& unwritten = expected_[data].value().unwritten;
    writes_more |= !unwritten.empty() && unwritten_counts(run_again(plan, data, true)) != unwritten;
  }
  return {.writes_more = writes_more};
}

void Checker::rewind() {
  for (const Arena::Region& region : arena_.regions) {
    if (region.is_read && region.is_written) {
      device_.copy(work_.data() + region.offset, snapshot_ + region.offset, region.bytes, stream_);
    }
  }
}

void Checker::restore(std::size_t bytes) {
  kernels_.copy(work_.data(), snapshot_, std::min(round_up(bytes), arena_.bytes));
}

void Checker::launch(const Executable& plan, std::span<const Argument> arguments) {
  Stream stream(stream_);
  stream.allocator = this;
  plan.launch(stream, arguments);
}

void* Checker::allocate(std::size_t bytes, int, CUstream_st*) {
  if (scratch_.size() < bytes + 2 * guard_bytes) {
    device_.synchronize(stream_);
    scratch_ = {};
    scratch_ = Buffer(device_, bytes + 2 * guard_bytes);
  }
  return scratch_.data() + guard_bytes;
}

Verdict Checker::run(const Executable& plan, Data data, bool with_other_poison) {
  start(plan, data, with_other_poison);
  const Bounds bounds = bounds_of(plan, data);
  return bounds.judge(kernels_.compare(bounds.comparisons));
}

void Checker::start(const Executable& plan, Data data, bool with_other_poison) {
  device_.copy(work_.data(), snapshot_, arena_.bytes, stream_);
  for (const Argument& argument : arguments_) {
    if (with_other_poison && is_poisoned(argument))
      kernels_.fill(argument.tensor, ~poison_byte(argument.tensor.dtype()));
  }
  if (data != real) generate_inputs(data);
  const unsigned char guard = data == generated ? generated_output_guard : guard_byte;
  device_.fill(guard_.data(), guard, guard_.size(), stream_);
  if (data == generated)
    arena_.fill_guards(device_, work_.data(), guard, generated_input_guard, stream_);
  if (const std::size_t bytes = plan.scratch_bytes(); bytes > 0) {
    void* const scratch = allocate(bytes, 0, stream_);
    device_.fill(scratch_.data(), guard, bytes + 2 * guard_bytes, stream_);
    device_.fill(scratch, poison_byte(DType::float32), bytes, stream_);
  }
  launch(plan, data == generated ? generated_arguments_ : arguments_);
}

void Checker::generate_inputs(Data data) {
  const auto pattern =
      data == generated ? trial::Pattern::small_values : trial::Pattern::random_signs;
  for (unsigned i = 0; i < arguments_.size(); ++i) {
    const TensorView& tensor = arguments_[i].tensor;
    if (replaceable_[i] && (data == generated || is_floating(tensor.dtype()))) {
      kernels_.generate(tensor.extent(), tensor.dtype(), pattern, i);
    }
  }
}

Checker::Bounds Checker::bounds_of(const Executable& plan, Data data) const {
  Bounds bounds;
  const auto expect = [&](std::string place, const std::byte* got, const std::byte* wanted,
                          std::size_t bytes) {
    bounds.comparisons.push_back(same_bytes(got, wanted, bytes));
    bounds.places.push_back(std::move(place));
  };
  for (const Arena::Region& region : arena_.regions) {
    const std::byte* const start = work_.data() + region.offset;
    const auto argument =
        std::ranges::find_if(arguments_,
                             [&](const Argument& one) {
                               const auto* const address =
                                   static_cast<const std::byte*>(one.tensor.data());
                               return one.is_written() == region.is_written && address >= start &&
                                      address < start + region.bytes;
                             }) -
        arguments_.begin();
    const std::size_t after = region.offset + region.bytes;
    if (region.is_written) {
      expect(fmt::format("before the start of an output, argument {}", argument),
             work_.data() + region.begin, guard_.data(), region.offset - region.begin);
      expect(fmt::format("past the end of an output, argument {}", argument), work_.data() + after,
             guard_.data(), region.end - after);
    } else if (data == real) {
      expect(fmt::format("to or beside argument {}, a tensor that is passed with in(), not inout()",
                         argument),
             work_.data() + region.begin, snapshot_ + region.begin, region.end - region.begin);
    }
  }
  if (plan.scratch_bytes() > 0) {
    for (const std::size_t offset : {std::size_t{0}, guard_bytes + plan.scratch_bytes()}) {
      expect("outside its scratch", scratch_.data() + offset, guard_.data(), guard_bytes);
    }
  }
  return bounds;
}

Verdict Checker::Bounds::judge(std::span<const trial::Findings> findings) const {
  const auto found = std::ranges::find_if(findings, any);
  if (found == findings.end()) return {};
  return {status::out_of_bounds, fmt::format("it writes {}", places[found - findings.begin()])};
}

std::vector<trial::Comparison> Checker::output_comparisons(Data data,
                                                           const std::byte* second_image) const {
  const Expectation& expected = expected_[data].value();
  std::vector<trial::Comparison> comparisons;
  for (std::size_t i = 0; i < arguments_.size(); ++i) {
    const DType dtype = arguments_[i].tensor.dtype();
    const auto got =
        arguments_[i].is_written() ? arguments_[i].tensor.extent() : std::span<std::byte>{};
    const double relative = tolerance_.value_or(tolerance_of(dtype).relative);
    comparisons.push_back({
        .got = got.data(),
        .expected = got.empty() ? nullptr : expected.image.data() + (got.data() - work_.data()),
        .count = std::ssize(got) / size_of(dtype),
        .element = TrialKernels::element_of(dtype),
        .relative = relative,
        .absolute =
            relative == 0 ? 0 : relative * expected.scales[i] + tolerance_of(dtype).absolute,
        .poison = 0x0101010101010101ULL * poison_byte(dtype) >> (64 - 8 * size_of(dtype)),
        .expected_again = got.empty() || second_image == nullptr
                              ? nullptr
                              : second_image + (got.data() - work_.data()),
        .integer_tolerance = is_floating(dtype) || dtype == DType::boolean ? 0 : integer_tolerance_,
        .is_signed = dtype == DType::int8 || dtype == DType::int16 || dtype == DType::int32 ||
                     dtype == DType::int64,
    });
  }
  return comparisons;
}

Verdict Checker::judge_outputs(std::span<const trial::Findings> findings, Data data) const {
  using trial::Findings;
  for (const auto& [count, status, what] :
       {std::tuple(&Findings::wrong, status::wrong, "have other values"),
        std::tuple(&Findings::stray, status::wrong, "are written where the reference writes none"),
        std::tuple(&Findings::skipped, status::incomplete, "are not written")}) {
    const auto found = std::ranges::find_if(findings, count);
    if (found == findings.end()) continue;
    const auto argument = found - findings.begin();
    return {status, fmt::format("in argument {}, {} of {} elements {}, on {} data", argument,
                                (*found).*count, arguments_[argument].tensor.numel(), what,
                                data == real ? "the caller's" : "generated")};
  }
  return {};
}

double Checker::scale_of(const Argument& argument) {
  const auto [sum, count, largest] =
      kernels_.measure(argument.tensor.extent(), argument.tensor.dtype());
  return tolerance_of_largest_ ? largest : sum / std::max(count, 1.0);
}

}  // namespace tiletune::detail

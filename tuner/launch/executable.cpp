#include "tuner/launch/executable.h"

#include <array>
#include <cstring>

#include "tuner/arguments/convert.h"
#include "tuner/arguments/tensor_map.h"
#include "tuner/basics/errors.h"
#include "tuner/basics/finally.h"
#include "tuner/compile/instance.h"

namespace tiletune::detail {
namespace {

// The largest parameter is a tensor map: what is encoded, and a View with room to spare.
constexpr std::size_t map_bytes = 2 * sizeof(EncodedMap);
constexpr std::size_t max_packed_bytes = map_bytes * max_arguments + sizeof(ErrorChannel);

std::vector<Argument> operands_of(const Launch& launch, const Plan& plan,
                                  std::span<const Argument> arguments) {
  std::vector<Argument> operands;
  for (const Operand& operand : launch.operands.value()) {
    operands.push_back(resolve(operand, plan, arguments));
  }
  return operands;
}

void check_range(Scalar value, DType dtype) {
  if (!fits(value, dtype)) {
    fail("the argument {:.0f} does not fit its parameter, of type {}", value.as<double>(),
         name_of(dtype));
  }
}

template <class T>
void append(std::vector<std::byte>& packed, T value) {
  const auto bytes = std::as_bytes(std::span(&value, 1));
  packed.insert(packed.end(), bytes.begin(), bytes.end());
}

/// As `View` in kernel_templates/tile/view.cuh lays it out. Returns the offset of its address.
std::size_t append_view(std::vector<std::byte>& packed, const TensorView& given, bool narrow) {
  const TensorView tensor = given.rank() == 0 ? given.flattened() : given;
  for (int dim = 1; dim < tensor.rank(); ++dim)
    append(packed, UINT64_MAX / std::max<std::int64_t>(tensor.size(dim), 1));
  const std::size_t address = packed.size();
  append(packed, std::uint64_t{0});
  for (const Dims& dims : {tensor.sizes(), tensor.strides()}) {
    for (const std::int64_t value : dims)
      narrow ? append(packed, static_cast<std::int32_t>(value)) : append(packed, value);
  }
  return address;
}

}  // namespace

void check_arguments(const CompiledPlan& compiled, std::span<const Argument> arguments) {
  for (std::size_t i = 0; i < compiled.functions.size(); ++i) {
    const Launch& launch = compiled.plan.launches[i];
    const std::vector<Argument> operands = operands_of(launch, compiled.plan, arguments);
    const auto parameters = match_parameters(compiled.functions[i], launch.entry, operands);
    for (std::size_t k = 0; k < operands.size(); ++k) {
      if (!operands[k].is_tensor()) check_range(operands[k].value, parameters[k].dtype.value());
    }
  }
}

Executable::Executable(Device& device, const CompiledPlan& compiled,
                       std::span<const Argument> arguments)
    : device_(device) {
  const std::vector<std::size_t> scratch_offsets = place_scratch(compiled.plan);
  for (std::size_t i = 0; i < compiled.functions.size(); ++i) {
    const Launch& launch = compiled.plan.launches[i];
    const cache::Function& function = compiled.functions[i];
    const std::vector<Argument> operands = operands_of(launch, compiled.plan, arguments);
    const auto parameters = match_parameters(function, launch.entry, operands);
    if (launch.grid.count() == 0) continue;

    id_ += function.id;
    Step& step = steps_.emplace_back();
    Module& module = device.module(*function.binary);
    step.module = &module;
    step.geometry = {launch.grid, launch.block.value(), launch.cluster, launch.shared_bytes};
    step.function = module.function(function.symbol, step.geometry);

    for (std::size_t k = 0; k < operands.size(); ++k) {
      const Operand& operand = launch.operands.value()[k];
      const auto index = static_cast<std::size_t>(operand.index);
      std::size_t offset = step.offsets.emplace_back(step.packed.size());
      const DType dtype = parameters[k].dtype.value_or(DType::uint8);
      if (parameters[k].is_map() != operand.tile.has_value())
        fail("parameter {} of {} and its operand must both be tensor maps, or neither", k,
             launch.entry);
      if (operand.tile) {
        const std::size_t start = offset;
        step.packed.resize(start + sizeof(EncodedMap));
        offset = append_view(step.packed, operands[k].tensor, parameters[k].is_narrow());
        step.packed.resize(start + map_bytes);
        step.maps.push_back(
            {start, offset, map_fields(operands[k].tensor, *operand.tile, operand.windows)});
      } else if (parameters[k].is_view()) {
        offset = append_view(step.packed, operands[k].tensor, parameters[k].is_narrow());
      } else {
        append(step.packed, std::uint64_t{0});
      }
      if (operand.source == Operand::Source::literal) {
        check_range(operand.value, dtype);
        write_element(&step.packed[offset], dtype, operand.value);
      } else if (operand.source == Operand::Source::scratch) {
        step.slots.push_back({Slot::Kind::scratch, offset, scratch_offsets[index], dtype});
      } else {
        const auto kind = operands[k].is_tensor() ? Slot::Kind::tensor : Slot::Kind::number;
        step.slots.push_back({kind, offset, index, dtype});
      }
    }
    if (parameters.size() > operands.size()) {
      reports_ = true;
      step.slots.push_back(
          {Slot::Kind::errors, step.offsets.emplace_back(step.packed.size()), 0, {}});
      append(step.packed, ErrorChannel{});
    }

    for (std::size_t k = 0; k < arguments.size(); ++k) {
      if (arguments[k].role != Argument::Role::constant) continue;
      const std::span<std::byte> variable = module.variable(arguments[k].symbol);
      if (variable.empty()) fail("the source has no __constant__ variable {}", arguments[k].symbol);
      if (variable.size() < arguments[k].tensor.extent().size()) {
        fail("the __constant__ variable {} holds {} bytes, and is given {}", arguments[k].symbol,
             variable.size(), arguments[k].tensor.extent().size());
      }
      step.uploads.push_back({variable.data(), k});
    }
  }
}

/// All scratch is one allocation, with the zeroed tensors first so that one memset serves them.
std::vector<std::size_t> Executable::place_scratch(const Plan& plan) {
  std::vector<std::size_t> offsets(plan.scratch.size());
  for (const bool zeroed : {true, false}) {
    for (std::size_t i = 0; i < offsets.size(); ++i) {
      const Scratch& scratch = plan.scratch[i];
      if (scratch.zeroed != zeroed) continue;
      offsets[i] = round_up(scratch_bytes_);
      scratch_bytes_ = offsets[i] + TensorView(nullptr, scratch.dtype, scratch.sizes).numel() *
                                        size_of(scratch.dtype);
    }
    if (zeroed) zeroed_bytes_ = scratch_bytes_;
  }
  return offsets;
}

double Executable::occupancy() const {
  double least = steps_.empty() ? 0 : 1;
  for (const Step& step : steps_)
    least = std::min(least, step.module->occupancy(step.function, step.geometry));
  return least;
}

void Executable::launch(Stream stream, std::span<const Argument> arguments,
                        ErrorChannel errors) const {
  Allocator& allocator = stream.allocator != nullptr ? *stream.allocator : device_;
  void* const scratch = scratch_bytes_ == 0
                            ? nullptr
                            : allocator.allocate(scratch_bytes_, device_.ordinal(), stream.handle);
  const Finally release([&] {
    if (scratch != nullptr)
      allocator.release(scratch, scratch_bytes_, device_.ordinal(), stream.handle);
  });
  if (zeroed_bytes_ > 0) device_.fill(scratch, 0, zeroed_bytes_, stream.handle);
  for (const Step& step : steps_)
    launch(step, stream.handle, arguments, static_cast<std::byte*>(scratch), errors);
}

void Executable::launch(const Step& step, StreamHandle stream, std::span<const Argument> arguments,
                        std::byte* scratch, ErrorChannel errors) const {
  alignas(16) std::array<std::byte, max_packed_bytes> packed;
  std::array<void*, max_arguments + 1> parameters;
  std::ranges::copy(step.packed, packed.begin());
  for (std::size_t i = 0; i < step.offsets.size(); ++i) parameters[i] = &packed[step.offsets[i]];

  for (const Slot& slot : step.slots) {
    if (slot.kind == Slot::Kind::number) {
      check_range(arguments[slot.source].value, slot.dtype);
      write_element(&packed[slot.offset], slot.dtype, arguments[slot.source].value);
    } else if (slot.kind == Slot::Kind::errors) {
      std::memcpy(&packed[slot.offset], &errors, sizeof(errors));
    } else {
      const void* const address = slot.kind == Slot::Kind::tensor
                                      ? arguments[slot.source].tensor.data()
                                      : scratch + slot.source;
      std::memcpy(&packed[slot.offset], static_cast<const void*>(&address), sizeof(address));
    }
  }
  for (auto [offset, address_offset, fields] : step.maps) {
    std::memcpy(static_cast<void*>(&fields.data), &packed[address_offset], sizeof(fields.data));
    const EncodedMap encoded = device_.encode(fields);
    std::memcpy(&packed[offset], &encoded, sizeof(encoded));
  }
  if (step.uploads.empty())
    return device_.launch(step.function, step.geometry, parameters.data(), stream);
  step.module->with_variables(stream, [&] {
    for (const Upload& upload : step.uploads) {
      const std::span<std::byte> values = arguments[upload.argument].tensor.extent();
      device_.copy(upload.variable, values.data(), values.size(), stream);
    }
    device_.launch(step.function, step.geometry, parameters.data(), stream);
  });
}

}  // namespace tiletune::detail

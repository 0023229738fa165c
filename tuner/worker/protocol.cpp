#include "tuner/worker/protocol.h"

#include <nlohmann/json.hpp>
#include <set>

#include "tuner/convert.h"

namespace tiletune::detail {
namespace {

using Json = nlohmann::json;

/// Each type's fields, listed once for both directions. A value travels as the array of them.
auto fields(Dim3& v) { return std::tie(v.x, v.y, v.z); }
auto fields(Scratch& v) { return std::tie(v.dtype, v.sizes, v.zeroed); }
auto fields(Operand& v) { return std::tie(v.source, v.index, v.value, v.sizes, v.strides); }
auto fields(Launch& v) {
  return std::tie(v.entry, v.config, v.grid, v.block, v.cluster, v.shared_bytes, v.operands);
}
auto fields(Plan& v) { return std::tie(v.scratch, v.launches); }
auto fields(Argument& v) { return std::tie(v.role, v.tensor, v.value, v.symbol); }
auto fields(cache::Function& v) { return std::tie(v.id, v.symbol, v.signature, v.binary); }
auto fields(CompiledPlan& v) { return std::tie(v.plan, v.functions); }
auto fields(TrialSetup& v) {
  return std::tie(v.arguments, v.tolerance, v.tolerance_of_largest, v.tools);
}
auto fields(Request& v) {
  return std::tie(v.kind, v.plans, v.generate, v.rounds, v.setup, v.snapshot);
}
auto fields(Source& v) { return std::tie(v.headers, v.options); }
auto fields(CompileRequest& v) {
  return std::tie(v.compiler, v.architecture, v.source, v.text, v.entries);
}
auto fields(Compilation& v) { return std::tie(v.status, v.log, v.image, v.symbols); }
auto fields(Verdict& v) { return std::tie(v.status, v.detail, v.microseconds); }
auto fields(Reply& v) { return std::tie(v.verdict, v.times, v.timer, v.obstacle); }

template <class T>
concept Record = requires(T& value, decltype(fields(value)) (*exact)(T&)) { exact = fields; };

// A class, so that its overloads can call each other in any order.
struct Codec {
  static Json put(const auto& value) { return value; }
  static void get(const Json& json, auto& value) { json.get_to(value); }

  template <Record T>
  static Json put(const T& value) {
    return std::apply([](const auto&... field) { return Json::array({put(field)...}); },
                      fields(const_cast<T&>(value)));
  }
  template <Record T>
  static void get(const Json& json, T& value) {
    std::size_t next = 0;
    std::apply([&](auto&... field) { (get(json.at(next++), field), ...); }, fields(value));
  }

  template <class T>
  static Json put(const std::vector<T>& values) {
    Json json = Json::array();
    for (const T& value : values) json.push_back(put(value));
    return json;
  }
  template <class T>
  static void get(const Json& json, std::vector<T>& values) {
    for (const Json& item : json) get(item, values.emplace_back());
  }

  template <class T>
  static Json put(const std::optional<T>& value) {
    return value ? put(*value) : Json();
  }
  template <class T>
  static void get(const Json& json, std::optional<T>& value) {
    if (!json.is_null()) get(json, value.emplace());
  }

  static Json put(const Dims& dims) { return std::vector(dims.begin(), dims.end()); }
  static void get(const Json& json, Dims& dims) { dims = json.get<std::vector<std::int64_t>>(); }

  static Json put(const Config& config) { return std::vector(config.begin(), config.end()); }
  static void get(const Json& json, Config& config) {
    for (const Json& entry : json) config.set(entry.at(0).get<std::string>(), entry.at(1));
  }

  static Json put(const Scalar& value) {
    std::uint64_t bits = 0;
    write_element(&bits, value.dtype(), value);
    return Json::array({value.dtype(), bits});
  }
  static void get(const Json& json, Scalar& value) {
    const std::uint64_t bits = json.at(1);
    value = read_element(&bits, json.at(0));
  }

  static Json put(const TensorView& tensor) {
    return Json::array({reinterpret_cast<std::uintptr_t>(tensor.data()), tensor.dtype(),
                        put(tensor.sizes()), put(tensor.strides())});
  }
  static void get(const Json& json, TensorView& tensor) {
    Dims sizes;
    Dims strides;
    get(json.at(2), sizes);
    get(json.at(3), strides);
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the other process's address, never followed
    tensor = {reinterpret_cast<const void*>(json.at(0).get<std::uintptr_t>()),
              json.at(1).get<DType>(), sizes, strides};
  }

  static Json put(const char* const& symbol) { return symbol == nullptr ? Json() : Json(symbol); }
  static void get(const Json& json, const char*& symbol) {
    static std::set<std::string> symbols;  // An Argument does not own its symbol.
    if (!json.is_null()) symbol = symbols.insert(json.get<std::string>()).first->c_str();
  }

  static Json put(const std::shared_ptr<const cache::Binary>& binary) {
    return Json::binary({binary->image.begin(), binary->image.end()});
  }
  static void get(const Json& json, std::shared_ptr<const cache::Binary>& binary) {
    binary = std::make_shared<cache::Binary>(
        std::string(json.get_binary().begin(), json.get_binary().end()));
  }
};

std::string pack(const Json& json) {
  std::string message;
  Json::to_msgpack(json, message);
  return message;
}

template <class T>
T unpack(const std::string& message) {
  T value;
  Codec::get(Json::from_msgpack(message), value);
  return value;
}

}  // namespace

std::string encode(const CompileRequest& request) { return pack(Codec::put(request)); }
std::string encode(const Compilation& compilation) { return pack(Codec::put(compilation)); }
CompileRequest decode_compile_request(const std::string& message) {
  return unpack<CompileRequest>(message);
}
Compilation decode_compilation(const std::string& message) { return unpack<Compilation>(message); }

std::string encode(const Request& request) { return pack(Codec::put(request)); }
std::string encode(const Reply& reply) { return pack(Codec::put(reply)); }
Request decode_request(const std::string& message) { return unpack<Request>(message); }
Reply decode_reply(const std::string& message) { return unpack<Reply>(message); }

}  // namespace tiletune::detail

#include "dnn/cuda/loops/generator/compiler.h"

#include <nvrtc.h>

#include <algorithm>
#include <chrono>
#include <memory>
#include <thread>
#include <vector>

#include "base/cgroup.h"
#include "base/error.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/text.h"
#include "schema/activation.h"
#include "schema/elemwise.h"

namespace graven::dnn::cuda {
namespace {

// Without contraction, a node gives the same result whichever others it is fused with.
constexpr const char* kOptions[] = {"--std=c++20", "--device-as-default-execution-space", "--fmad=false",
                                    "--no-source-include"};

struct Header {
  const char* name;
  std::string text;
};

template <class Enum>
std::string declaration_of(std::string_view name, const char* const* names) {
  return fmt::format("#pragma once\nnamespace graven::schema {{ enum class {} {{ {} }}; }}", name,
                     join(std::span(names, static_cast<size_t>(Enum::MAX) + 1)));
}

// Our own, and stand-ins for those that they include.
const std::vector<Header>& headers() {
  static const std::vector<Header> all{
#include "embedded_headers.inc"
      {"schema/activation.h",
       declaration_of<schema::ActivationKind>("ActivationKind", schema::EnumNamesActivationKind())},
      {"schema/elemwise.h",
       declaration_of<schema::ElemwiseMode>("ElemwiseMode", schema::EnumNamesElemwiseMode())},
      {"cstdint", R"(#pragma once
using int8_t = signed char; using int16_t = short; using int32_t = int; using int64_t = long long;
using uint8_t = unsigned char; using uint16_t = unsigned short; using uint32_t = unsigned;
using uint64_t = unsigned long long;)"},
      {"cmath", R"(#pragma once
namespace std {
using ::acos, ::acosh, ::asin, ::asinh, ::atan, ::atan2, ::atanh, ::ceil, ::cos, ::cosh, ::erf, ::erfc, ::exp;
using ::expm1, ::fabs, ::floor, ::fmod, ::isinf, ::isnan, ::log, ::log1p, ::nearbyint, ::pow, ::sin, ::sinh;
using ::sqrt, ::tan, ::tanh;
})"}};
  return all;
}

void check(nvrtcResult status, std::string_view action) {
  require(status == NVRTC_SUCCESS, "NVRTC failed while {}: {}", action, nvrtcGetErrorString(status));
}

// The newest that NVRTC knows, up to the GPU's own.
int nearest_architecture(int architecture) {
  int count = 0;
  check(nvrtcGetNumSupportedArchs(&count), "counting its architectures");
  std::vector<int> known(count);
  check(nvrtcGetSupportedArchs(known.data()), "listing its architectures");
  std::erase_if(known, [&](int each) { return each > architecture; });
  require(!known.empty(), "NVRTC cannot compile for compute capability {}", architecture);
  return std::ranges::max(known);
}

template <class GetSize, class Get>
std::string result_of(nvrtcProgram program, GetSize get_size, Get get) {
  size_t size = 0;
  check(get_size(program, &size), "measuring its result");
  std::string result(size, '\0');
  check(get(program, result.data()), "giving its result");
  return result;
}

}  // namespace

Compiler::Compiler(int architecture, DiskCache cache)
    : cache_(std::move(cache)),
      cores_(std::clamp<int64_t>(std::thread::hardware_concurrency(), 1, cgroup_limits().cores)) {
  const int nearest = nearest_architecture(architecture);
  is_native_ = nearest == architecture;
  target_option_ = fmt::format("--gpu-architecture={}_{}", is_native_ ? "sm" : "compute", nearest);
  int major = 0;
  int minor = 0;
  check(nvrtcVersion(&major, &minor), "giving its version");
  fingerprint_ = fmt::format("NVRTC {}.{} {} {}, headers {:016x}\n", major, minor, target_option_,
                             join(kOptions, " "), checksum(join(headers(), "\n", &Header::text)));
}

std::string Compiler::compile(const std::string& source) const {
  const std::string key = fingerprint_ + source;
  if (std::optional<std::string> cached = cache_.find(key)) return std::move(*cached);
  const std::scoped_lock core(cores_);
  const auto start = std::chrono::steady_clock::now();
  std::string binary = run_nvrtc(source);
  const std::chrono::duration<double, std::milli> took = std::chrono::steady_clock::now() - start;
  log::debug(fmt::format("compiling a fused loop took {:.0f} ms", took.count()));
  cache_.insert(key, binary);
  return binary;
}

std::string Compiler::run_nvrtc(const std::string& source) const {
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const Header& header : headers()) {
    names.push_back(header.name);
    texts.push_back(header.text.c_str());
  }
  nvrtcProgram program = nullptr;
  check(nvrtcCreateProgram(&program, source.c_str(), "fused_loop.cu", static_cast<int>(names.size()),
                           texts.data(), names.data()),
        "reading a kernel");
  const std::unique_ptr<nvrtcProgram, decltype(&nvrtcDestroyProgram)> owner(&program, nvrtcDestroyProgram);

  std::vector<const char*> options(std::begin(kOptions), std::end(kOptions));
  options.push_back(target_option_.c_str());
  const nvrtcResult status = nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data());
  if (status != NVRTC_SUCCESS) {
    log::debug(source);
    fail("NVRTC failed while compiling a kernel: {}\n{}", nvrtcGetErrorString(status),
         result_of(program, nvrtcGetProgramLogSize, nvrtcGetProgramLog).c_str());
  }
  return is_native_ ? result_of(program, nvrtcGetCUBINSize, nvrtcGetCUBIN)
                    : result_of(program, nvrtcGetPTXSize, nvrtcGetPTX);
}

}  // namespace graven::dnn::cuda

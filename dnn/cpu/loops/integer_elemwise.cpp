// Elementwise programs on indices and masks, one chunk at a time, in int64.
#include <array>
#include <utility>

#include "base/elemwise_modes.h"
#include "dnn/cpu/host_device.h"
#include "dnn/cpu/loops/family.h"
#include "dnn/cpu/loops/strided_copy.h"
#include "dnn/geometry.h"
#include "dnn/math/elemwise.h"

namespace graven::dnn::cpu {
namespace {

constexpr int64_t kChunk = 256;

using Loop = void (*)(bool is_bool, const int64_t* a, const int64_t* b, const int64_t* c, int64_t* out,
                      int64_t count);

template <ElemwiseMode kMode>
[[gnu::flatten]] void loop(bool is_bool, const int64_t* a, const int64_t* b, const int64_t* c, int64_t* out,
                           int64_t count) {
  if constexpr (signature(kMode).domain != Domain::Float) {
    for (int64_t i = 0; i < count; ++i) out[i] = math::on_integers(kMode, is_bool, a[i], b[i], c[i]);
  }
}

constexpr auto kLoops = []<size_t... kMode>(std::index_sequence<kMode...>) {
  return std::array<Loop, sizeof...(kMode)>{loop<static_cast<ElemwiseMode>(kMode)>...};
}(std::make_index_sequence<static_cast<size_t>(ElemwiseMode::MAX) + 1>());

// Calls action(T{}) with the integer type that stores `dtype`. A caller's bool may be any byte.
template <class Action>
void with_stored_type(DType dtype, Action action) {
  visit(dtype, [&]<class T>(T) {
    if constexpr (std::is_integral_v<T>) action(std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>{});
  });
}

class IntegerProgram final : public Kernel {
 public:
  static bool supports(const Problem& problem) {
    const auto fits_int64 = [](DType dtype) { return accumulator_of(dtype) == DType::Int64; };
    return std::ranges::all_of(program_dtypes(problem), fits_int64);
  }

  explicit IntegerProgram(const Problem& problem)
      : program_(elemwise_program(problem)),
        dtypes_(program_dtypes(problem)),
        count_(problem.outputs[0].count()) {
    for (const TensorDesc& input : problem.inputs)
      input_at_.push_back(broadcast_indexer(input.shape, problem.outputs[0].shape));
    values_ = workspace_.add<int64_t>(std::ssize(dtypes_) * kChunk, threads_of(problem));
  }

  int64_t workspace_bytes() const override { return workspace_.bytes(); }

  void run(const Call& call) override {
    pool_of(call.stream)
        .for_ranges(ceil_div(count_, kChunk), kChunk * std::ssize(dtypes_), [&](Range chunks, int thread) {
          for (int64_t chunk = chunks.begin; chunk < chunks.end; ++chunk)
            compute(call, {chunk * kChunk, std::min(count_, (chunk + 1) * kChunk)}, values_.in(call, thread));
        });
  }

 private:
  void compute(const Call& call, Range positions, int64_t* values) const {
    const auto row = [&](size_t value) { return values + value * kChunk; };
    const int64_t count = positions.size();
    size_t next = 0;
    for (; next < input_at_.size(); ++next) {
      with_stored_type(dtypes_[next],
                       [&]<class T>(T) { gather(call.in<T>(next), input_at_[next], positions, row(next)); });
      if (dtypes_[next] == DType::Bool)
        std::replace_if(row(next), row(next) + count, [](int64_t x) { return x != 0; }, 1);
    }
    for (const schema::Instruction& step : program_) {
      int64_t* result = row(next);
      kLoops[static_cast<size_t>(step.mode())](dtypes_[step.a()] == DType::Bool, row(step.a()), row(step.b()),
                                               row(step.c()), result, count);
      // Later instructions must see the wrapped value of a narrow integer.
      with_stored_type(dtypes_[next], [&]<class T>(T) {
        const auto narrow = [&](int64_t x) {
          return convert<T>(dtypes_[next] == DType::Bool ? int64_t{x != 0} : x);
        };
        next + 1 < dtypes_.size()
            ? void(std::transform(result, result + count, result, narrow))
            : void(std::transform(result, result + count, call.out<T>() + positions.begin, narrow));
      });
      ++next;
    }
  }

  std::vector<schema::Instruction> program_;
  std::vector<DType> dtypes_;
  std::vector<Indexer> input_at_;
  int64_t count_;
  WorkspaceLayout workspace_;
  WorkspaceLayout::Part<int64_t> values_;
};

}  // namespace

Algorithms integer_elemwise_algorithms() {
  return {{"Elemwise", "integer", create_if_supported<IntegerProgram>},
          {"FusedElemwise", "integer", create_if_supported<IntegerProgram>}};
}

}  // namespace graven::dnn::cpu

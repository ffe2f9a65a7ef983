#include "dnn/cpu/loops/elemwise.h"

#include "dnn/cpu/loops/family.h"
#include "dnn/cpu/loops/strided_copy.h"
#include "dnn/geometry.h"
#include "dnn/math/elemwise.h"

namespace graven::dnn::cpu {
namespace {

constexpr int64_t kChunk = 512;
constexpr int64_t kLongestPeriod = 4 * kChunk;

}  // namespace

// Bools are computed on as floats.
bool ElemwiseProgram::supports(const Problem& problem) {
  const auto is_shift = [](const schema::Instruction& step) {
    return step.mode() == ElemwiseMode::ShiftLeft || step.mode() == ElemwiseMode::ShiftRight;
  };
  return std::ranges::none_of(elemwise_program(problem), is_shift) &&
         std::ranges::all_of(program_dtypes(problem),
                             [](DType dtype) { return dtype == DType::Float32 || dtype == DType::Bool; });
}

ElemwiseProgram::ElemwiseProgram(const Problem& problem)
    : steps_(elemwise_program(problem)),
      count_(problem.outputs[0].count()),
      gives_bool_(problem.outputs[0].dtype == DType::Bool) {
  const int threads = threads_of(problem);
  for (const TensorDesc& desc : problem.inputs) {
    Input& input =
        inputs_.emplace_back(describe(broadcast_indexer(desc.shape, problem.outputs[0].shape), desc.dtype));
    input.buffer =
        workspace_.add<float>(kChunk + (input.period <= kLongestPeriod ? input.period : 0), threads);
  }
  for (const schema::Instruction& step : steps_) functions_.push_back(simd::row_function(step.mode()));
  results_ = workspace_.add<float>(std::ssize(steps_) * kChunk, threads);
}

ElemwiseProgram::Input ElemwiseProgram::describe(const Indexer& at, DType dtype) {
  const int last = at.rank - 1;
  Input input{at, dtype == DType::Bool, at.extents[last], at.strides[last] == 0 ? 1 : at.extents[last]};
  if (at.strides[last] != 0 && last > 0 && at.strides[last - 1] == 0) input.span *= at.extents[last - 1];
  return input;
}

void ElemwiseProgram::run(const Call& call) {
  const int64_t chunk_cost = kChunk * (1 + std::ssize(steps_)) / 4;
  pool_of(call.stream).for_ranges(ceil_div(count_, kChunk), chunk_cost, [&](Range chunks, int thread) {
    const Range positions{chunks.begin * kChunk, std::min(count_, chunks.end * kChunk)};
    Cursor(*this, call, thread)
        .compute(positions, call.out<std::byte>() + positions.begin * (gives_bool_ ? 1 : sizeof(float)));
  });
}

ElemwiseProgram::Cursor::Cursor(const ElemwiseProgram& program, const Call& call, int thread)
    : program_(program), call_(call), thread_(thread) {
  std::fill_n(held_, program.inputs_.size(), Range{});
}

void ElemwiseProgram::Cursor::compute(Range positions, void* out, const float* first) {
  for (int64_t done = 0; done < positions.size(); done += kChunk) {
    const Range chunk{positions.begin + done, std::min(positions.begin + done + kChunk, positions.end)};
    for (size_t i = 0; i < program_.inputs_.size(); ++i)
      values_[i] = i == 0 && first != nullptr ? first + done : load(i, chunk);
    if (program_.gives_bool_) {
      std::copy_n(execute(chunk.size(), nullptr), chunk.size(), static_cast<bool*>(out) + done);
    } else {
      execute(chunk.size(), static_cast<float*>(out) + done);
    }
  }
}

const float* ElemwiseProgram::Cursor::load(size_t index, Range positions) {
  const Input& input = program_.inputs_[index];
  if (!input.is_bool && input.at.is_contiguous()) return call_.in<float>(index) + positions.begin;
  Range& held = held_[index];
  if (positions.begin < held.begin || positions.end > held.end) {
    const int64_t begin = positions.begin / input.span * input.span;
    if (input.period > kLongestPeriod || positions.end > begin + input.span) {
      held = {};
      return fill(index, positions);
    }
    held = {begin, begin + input.span};
    fill(index, {begin, begin + std::min(input.span, kChunk + input.period)});
  }
  return input.buffer.in(call_, thread_) + positions.begin % input.period;
}

const float* ElemwiseProgram::Cursor::fill(size_t index, Range positions) const {
  const Input& input = program_.inputs_[index];
  float* buffer = input.buffer.in(call_, thread_);
  if (!input.is_bool) {
    gather(call_.in<float>(index), input.at, positions, buffer);
    return buffer;
  }
  gather(call_.in<uint8_t>(index), input.at, positions, buffer);
  for (int64_t i = 0; i < positions.size(); ++i) buffer[i] = std::min(buffer[i], 1.0F);
  return buffer;
}

// Gives the result, which is in the workspace if `out` is null.
const float* ElemwiseProgram::Cursor::execute(int64_t count, float* out) {
  const std::vector<schema::Instruction>& steps = program_.steps_;
  float* result = nullptr;
  for (size_t step = 0; step < steps.size(); ++step) {
    const bool is_output = step + 1 == steps.size() && out != nullptr;
    result = is_output ? out : program_.results_.in(call_, thread_) + step * kChunk;
    const float* a = values_[steps[step].a()];
    const float* b = values_[steps[step].b()];
    const float* c = values_[steps[step].c()];
    if (program_.functions_[step] != nullptr) {
      program_.functions_[step](a, b, c, result, count);
    } else {
      const ElemwiseMode mode = steps[step].mode();
      for (int64_t i = 0; i < count; ++i) result[i] = math::on_floats(mode, a[i], b[i], c[i]);
    }
    values_[program_.inputs_.size() + step] = result;
  }
  return result;
}

Algorithms elemwise_algorithms() {
  return {{"Elemwise", "vector", create_if_supported<ElemwiseProgram>},
          {"FusedElemwise", "vector", create_if_supported<ElemwiseProgram>}};
}

}  // namespace graven::dnn::cpu

// The portable kernels that only move elements, a whole run at a time.
#include <cstring>

#include "dnn/cpu/host_device.h"
#include "dnn/cpu/loops/strided_copy.h"
#include "dnn/cpu/ops/family.h"
#include "dnn/portable/host.h"
#include "dnn/portable/launch_list.h"

namespace graven::dnn::cpu {
namespace {

template <class Functor>
Functor functor_for(const Problem& problem) {
  return std::get<Functor>(portable::launches_for(problem).launches.back().functor);
}

KernelPtr strided(const Problem& problem) {
  return strided_copy(functor_for<portable::StridedCopy>(problem).source, problem.outputs[0].dtype);
}

// As much of an Io as finding a run takes.
struct Indices {
  const Call& call;
  bool are_wide;

  int64_t integer(int input, int64_t at) const {
    return are_wide ? call.in<int64_t>(input)[at] : call.in<int32_t>(input)[at];
  }
  static bool resolve(int64_t& index, int64_t extent) {
    if (index < -extent || index >= extent) portable::refuse_index(index, extent);
    if (index < 0) index += extent;
    return true;
  }
};

// A lookup in a table for each block, without the divisions of a general run.
KernelPtr gather_words(const portable::Runs& runs, int64_t count, bool are_wide) {
  return make_kernel([=](const Call& call) {
    const Indices indices{call, are_wide};
    const int64_t extent = runs.extents[0];
    pool_of(call.stream).for_ranges(count, 3, [&](Range range, int) {
      const uint32_t* table = call.in<uint32_t>(0) + range.begin / runs.tuples * extent;
      for (int64_t picked = range.begin, tuple = picked % runs.tuples; picked < range.end; ++picked) {
        int64_t index = indices.integer(1, tuple);
        Indices::resolve(index, extent);
        call.out<uint32_t>()[picked] = table[index];
        if (++tuple == runs.tuples) tuple = 0, table += extent;
      }
    });
  });
}

KernelPtr gather_runs(const Problem& problem) {
  const portable::Runs runs = functor_for<portable::Gather>(problem).runs;
  const int64_t size = size_of(problem.outputs[0].dtype);
  const int64_t count = problem.outputs[0].count() / runs.run;
  const bool are_wide = problem.inputs[1].dtype == DType::Int64;
  if (runs.run == 1 && size == sizeof(uint32_t) && runs.depth == 1 && runs.tuples_are_shared)
    return gather_words(runs, count, are_wide);
  return make_kernel([=](const Call& call) {
    const int64_t bytes = runs.run * size;
    pool_of(call.stream).for_ranges(count, 30 + bytes / 8, [&](Range range, int) {
      for (int64_t picked = range.begin; picked < range.end; ++picked) {
        const int64_t start = runs.start(Indices{call, are_wide}, picked);
        std::memcpy(call.out<std::byte>() + picked * bytes, call.in<std::byte>(0) + start * size, bytes);
      }
    });
  });
}

// A line follows the last padded axis, and its elements are runs of the axes after that.
template <class T>
KernelPtr pad_lines(const portable::Pad& pad, int64_t count) {
  const bool ends_unpadded = pad.rank > 1 && pad.axes[pad.rank - 1].in == pad.axes[pad.rank - 1].out;
  const int along = pad.rank - (ends_unpadded ? 2 : 1);
  const int64_t run = ends_unpadded ? pad.axes[pad.rank - 1].in : 1;
  const portable::PaddedAxis axis = pad.axes[along];
  return make_kernel([=](const Call& call) {
    const T fill = *call.in<T>(1);
    pool_of(call.stream).for_ranges(count / (axis.out * run), 30 + axis.out * run / 2, [&](Range lines, int) {
      for (int64_t line = lines.begin; line < lines.end; ++line) {
        T* out = call.out<T>() + line * axis.out * run;
        const int64_t source = pad.source(line, along);
        if (source < 0) {
          std::fill_n(out, axis.out * run, fill);
          continue;
        }
        const T* in = call.in<T>(0) + source * axis.in * run;
        std::copy_n(in, axis.in * run, out + axis.before * run);
        for (const Range border : {Range{0, axis.before}, Range{axis.before + axis.in, axis.out}}) {
          for (int64_t element = border.begin; element < border.end; ++element) {
            const int64_t from = axis.source(pad.mode, element);
            from < 0 ? std::fill_n(out + element * run, run, fill)
                     : std::copy_n(in + from * run, run, out + element * run);
          }
        }
      }
    });
  });
}

KernelPtr pad(const Problem& problem) {
  const TensorDesc& y = problem.outputs[0];
  if (y.rank() == 0 || size_of(y.dtype) != 4) return nullptr;
  return pad_lines<uint32_t>(functor_for<portable::Pad>(problem), y.count());
}

}  // namespace

Algorithms movement_algorithms() {
  return {{"Slice", "strided", strided},
          {"Broadcast", "strided", strided},
          {"Gather", "runs", gather_runs},
          {"GatherND", "runs", gather_runs},
          {"Pad", "lines", pad}};
}

}  // namespace graven::dnn::cpu

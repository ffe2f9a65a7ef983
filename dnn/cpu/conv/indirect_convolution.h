#pragma once

#include "dnn/cpu/conv/dense_convolution.h"
#include "dnn/cpu/conv/direct_pixels.h"
#include "dnn/cpu/last_prepared.h"

namespace graven::dnn::cpu {

// The GEMM of one band of channels, over all output pixels or one line of them.
GemmShape band_gemm(const WindowGeometry& g, bool by_lines = false);

// Convolution as an implicit GEMM, whose rows are read in place, through a table of addresses.
template <class T>
class IndirectConvolution final : public DenseConvolution {
 public:
  static bool supports(const Problem& problem) { return ConvolutionKernel::supports(problem, dtype_of<T>()); }
  static GemmShape gemm_shape(const Problem& problem) { return band_gemm(convolution_geometry(problem)); }
  // A kernel that works by lines is used through `compute_line` instead of `run`.
  explicit IndirectConvolution(const Problem& problem, MicroKernelKind kind = MicroKernelKind::Tiles,
                               bool by_lines = false);

  const BasicGemm<T>& gemm() const { return gemm_; }
  bool may_overwrite(size_t input) const override { return !direct_ && epilogue.is_addend(input); }
  void run(const Call& call) override;
  // Gives the input pixels of a task. `repeats` if they are those that this thread last asked for.
  using PixelSource = FunctionRef<const T*(Range pixels, int thread, bool repeats)>;
  // For a pointwise convolution, whose input 0 is then not read.
  void run_on(const Call& call, PixelSource source) { run_tasks(call, &source); }
  // Computes one line of output pixels, counted over the batch, on this thread. The filter must be a
  // constant. A pointwise convolution may be given its input line in place of input 0. `w` replaces the
  // packed filter.
  void compute_line(const Call& call, int thread, int64_t line, const T* input_line, T* out,
                    const T* w = nullptr);

 private:
  // Where one GEMM starts.
  struct Start {
    int64_t pixel;
    const T* x;  // At that pixel if pointwise, else the whole input.
    const T* w;
    T* out;
    const PixelSource* source = nullptr;  // In place of x.
  };

  void run_tasks(const Call& call, const PixelSource* source);
  void run_task(const Call& call, int thread, int64_t index, const Start& start);
  void fill_table(const T* x, Range rows, const T** table, T* patches) const;
  void fill_stretch(const T* line, int64_t left, int64_t count, const T** runs, T*& patches) const;

  bool is_pointwise_;
  int64_t run_taps_;  // Neighbouring taps that are read as one run.
  int64_t segments_;
  BasicGemm<T> gemm_;
  std::optional<DirectPixels<T>> direct_;  // Only where a band has several groups.
  std::vector<T> zeros_;
  LastPrepared last_rows_{threads};
  WorkspaceLayout::Part<const T*> table_;
  WorkspaceLayout::Part<T> patches_, scratch_;
};

}  // namespace graven::dnn::cpu

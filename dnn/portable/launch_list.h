#pragma once

#include "dnn/algorithm.h"
#include "dnn/portable/functors.h"
#include "dnn/portable/io.h"

// From problems to functors, on the host.
namespace graven::dnn::portable {

struct Launch {
  Functor functor;
  int64_t items;          // May be 0.
  int64_t item_cost = 8;  // Rough CPU cycles.
};

// Each launch sees what the earlier ones wrote.
struct LaunchList {
  std::vector<Launch> launches;
  int64_t workspace_bytes = 0;
  bool has_float_indices = false;  // Whether the run may refuse an index even though no input is an integer.
};

struct Row {
  std::string_view op;
  LaunchList (*launches)(const Problem& problem);
  bool naive = false;  // Whether a kernel made for the device would be many times faster.
};

using Rows = std::vector<Row>;

const Rows& rows();

// The families, a file each.
Rows block_quantization_rows();
Rows convolution_rows();
Rows correlation_rows();
Rows fake_quantization_rows();
Rows indexing_rows();
Rows linear_algebra_rows();
Rows movement_rows();
Rows neighborhood_rows();
Rows normalization_rows();
Rows pooling_rows();
Rows quantization_rows();
Rows random_rows();
Rows recurrence_rows();
Rows region_rows();
Rows rnn_rows();
Rows sampling_rows();
Rows scan_rows();
Rows selection_rows();
Rows sorting_rows();

LaunchList launches_for(const Problem& problem);
// The first functor of that list, for a kernel that takes all steps itself.
Recurrence recurrence_of(const Problem& problem);

// The rows as algorithms of one back end, whose `create` runs launches_for(problem).
Algorithms algorithms(std::string_view name, KernelPtr (*create)(const Problem&));

// Whether Io::Real must be double rather than float.
bool needs_double(const Problem& problem);

// The types of the operands. `bind` adds their addresses.
Operands describe_operands(const Problem& problem);
void bind(Operands& operands, const Call& call);

}  // namespace graven::dnn::portable

#include "schema/regions.h"

#include "dnn/portable/launch_list.h"

namespace graven::dnn::portable {
namespace {

// `dy` and `rois` say which inputs they are; a forward operator has no dy.
Regions regions_of(const Problem& problem, std::optional<size_t> dy, int rois) {
  const Shape& x = dy ? problem.outputs[0].shape : problem.inputs[0].shape;
  const Shape& y = dy ? problem.inputs[*dy].shape : problem.outputs[0].shape;
  return {dy.has_value(), rois, x[0], x[1], y[0], {x[2], y[2]}, {x[3], y[3]}};
}

template <class Pooling>
LaunchList over_bins(const Problem& problem, const Pooling& functor) {
  constexpr int64_t kBinCost = 200;
  const Regions& r = functor.r;
  const int64_t count = problem.outputs[0].count();
  LaunchList list{.launches = {{functor, count, kBinCost}}, .has_float_indices = true};
  if (r.is_backward)
    list.launches = {{Fill{}, count}, {functor, r.channels, kBinCost * r.boxes * r.height.out * r.width.out}};
  return list;
}

Regions regions_of(const Problem& problem, bool is_backward) {
  return is_backward ? regions_of(problem, 0, 2) : regions_of(problem, std::nullopt, 1);
}

template <bool kBackward>
LaunchList roi_align(const Problem& problem) {
  const auto& param = problem.param.as<schema::ROIAlignParam>();
  return over_bins(problem, ROIAlign{regions_of(problem, kBackward),
                                     param.mode,
                                     param.border,
                                     param.spatial_scale,
                                     param.offset,
                                     param.least_extent,
                                     {param.sample_width, param.sample_height}});
}

template <bool kBackward>
LaunchList roi_pooling(const Problem& problem) {
  const auto& param = problem.param.as<schema::ROIPoolingParam>();
  return over_bins(problem, ROIPooling{regions_of(problem, kBackward),
                                       param.mode == schema::ROIPoolingMode::Max, param.scale});
}

template <bool kBackward>
LaunchList deformable_pooling(const Problem& problem) {
  const auto& param = problem.param.as<schema::DeformablePSROIPoolingParam>();
  DeformablePSROIPooling functor{kBackward ? regions_of(problem, 3, 1) : regions_of(problem, false),
                                 false,
                                 param.no_trans,
                                 param.spatial_scale,
                                 param.trans_std,
                                 param.part_size,
                                 param.sample_per_part};
  LaunchList list = over_bins(problem, functor);
  functor.to_trans = true;
  if (kBackward) list.launches.push_back({Fill{1}, problem.outputs[1].count()});
  if (kBackward && !param.no_trans)
    list.launches.push_back({functor, functor.r.boxes, 1000 * functor.r.channels});
  return list;
}

}  // namespace

Rows region_rows() {
  return {
      {"ROIAlign", roi_align<false>},
      {"ROIAlignBackward", roi_align<true>},
      {"ROIPooling", roi_pooling<false>},
      {"ROIPoolingBackward", roi_pooling<true>},
      {"DeformablePSROIPooling", deformable_pooling<false>},
      {"DeformablePSROIPoolingBackward", deformable_pooling<true>},
  };
}

}  // namespace graven::dnn::portable

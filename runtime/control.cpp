#include "runtime/control.h"

#include <algorithm>

#include "base/parts.h"
#include "opr/control.h"
#include "runtime/body_call.h"

namespace graven::runtime {
namespace {

// On a GPU this waits for the value, unless it is a constant.
template <class T>
T read_scalar(Var var, const View& view, dnn::Stream& stream) {
  if (var.constant()) return *reinterpret_cast<const T*>(var.constant().data());
  T value{};
  stream.copy(&value, view.data, sizeof(value));
  stream.synchronize();
  return value;
}

class InputReader {
 public:
  InputReader(const Node& node, dnn::Stream& stream) : node_(node), stream_(stream) {}

  template <class T>
  T scalar(const Frame& frame, size_t input) {
    frame.view(node_.inputs[input], scalar_);
    return read_scalar<T>(node_.inputs[input], scalar_, stream_);
  }

  void view(const Frame& frame, size_t first_input, std::span<View> views) const {
    for (size_t index = 0; index < views.size(); ++index)
      frame.view(node_.inputs[first_input + index], views[index]);
  }

 private:
  const Node& node_;
  dnn::Stream& stream_;
  View scalar_;
};

class IfControl final : public Control {
 public:
  IfControl(const Node& node, std::span<const ModelPtr> bodies, Run& run)
      : inputs_(node, run.stream), if_true_(*bodies[0], run), if_false_(*bodies[1], run) {}

  std::span<const View> run(const Frame& outer, ResultPlacer place) override {
    const bool holds = inputs_.scalar<uint8_t>(outer, 0) != 0;
    BodyCall& taken = holds ? if_true_ : if_false_;
    inputs_.view(outer, holds ? 1 : 1 + if_true_.inputs().size(), taken.inputs());
    return taken.run_once(outer, place);
  }

  void leave() override {
    if_true_.frame().leave();
    if_false_.frame().leave();
  }
  int64_t arena_bytes() const override {
    return if_true_.frame().arena_bytes() + if_false_.frame().arena_bytes();
  }

 private:
  InputReader inputs_;
  BodyCall if_true_, if_false_;
};

// The rows of all iterations so far, in a buffer that grows when it is full.
class Rows {
 public:
  // Extents that only an iteration could tell are 0.
  void clear(const Node& loop, Var result, const Frame& outer) {
    view_.desc.dtype = result.dtype();
    view_.desc.shape.clear();
    for (Dim extent : result.shape()) {
      const bool is_known = !view_.desc.shape.empty() && std::ranges::count(loop.new_symbols(), extent) == 0;
      view_.desc.shape.push_back(is_known ? outer.symbols().evaluate(extent) : 0);
    }
  }

  void append(const View& rows, bool is_first, const Model& model, dnn::Stream& stream) {
    Shape& shape = view_.desc.shape;
    if (is_first) std::copy(rows.desc.shape.begin() + 1, rows.desc.shape.end(), shape.begin() + 1);
    require(std::equal(shape.begin() + 1, shape.end(), rows.desc.shape.begin() + 1),
            "an iteration gives {}, which does not go with the {} of those before", rows.desc, view_.desc);
    const int64_t used = view_.desc.bytes();
    shape[0] += rows.desc.shape[0];
    if (view_.desc.bytes() > buffer_.capacity)
      buffer_.grow(model, stream, used, view_.desc.bytes(), "what a loop collects");
    view_.data = buffer_.memory.get();
    stream.copy(buffer_.memory.get() + used, rows.data, rows.desc.bytes());
  }

  const View& view() const { return view_; }

 private:
  View view_;
  OwnedBuffer buffer_;
};

class WhileControl final : public Control {
 public:
  WhileControl(const Node& node, const Model& body, Run& run)
      : node_(node),
        body_(body),
        run_(run),
        carried_(node.as<opr::While>()->carried),
        inputs_(node, run.stream),
        call_(body, run),
        rows_(node.output_types.size() - carried_),
        results_(node.output_types.size()) {}

  std::span<const View> run(const Frame& outer, ResultPlacer /*place*/) override {
    const auto limit = inputs_.scalar<int64_t>(outer, 0);
    bool goes_on = inputs_.scalar<uint8_t>(outer, 1) != 0;
    const std::span<View> arguments = call_.inputs().subspan(1);
    inputs_.view(outer, 2, arguments);
    for (size_t index = 0; index < rows_.size(); ++index)
      rows_[index].clear(node_, node_.output(carried_ + index), outer);

    for (int64_t iteration = 0; goes_on && iteration < limit; ++iteration) {
      goes_on = with_context([&] { return fmt::format("iteration {}", iteration); },
                             [&] { return iterate(outer, iteration); });
    }
    std::ranges::copy(arguments.first(carried_), results_.begin());
    for (size_t index = 0; index < rows_.size(); ++index) results_[carried_ + index] = rows_[index].view();
    return results_;
  }

  void leave() override { call_.frame().leave(); }
  int64_t arena_bytes() const override { return call_.frame().arena_bytes(); }

 private:
  // Whether to go on.
  bool iterate(const Frame& outer, int64_t iteration) {
    if (run_.between_iterations) run_.between_iterations();
    run_.fail_if_cancelled();
    std::byte* number = number_.reserve(body_, sizeof(iteration), "the number of an iteration");
    run_.stream.copy(number, &iteration, sizeof(iteration));
    call_.inputs()[0].desc.dtype = DType::Int64;
    call_.inputs()[0].data = number;

    const std::span<const View> outputs = call_.run_iteration(outer, iteration);
    std::ranges::copy(outputs.subspan(1, carried_), call_.inputs().begin() + 1);
    for (size_t index = 0; index < rows_.size(); ++index)
      rows_[index].append(outputs[1 + carried_ + index], iteration == 0, body_, run_.stream);
    return read_scalar<uint8_t>(body_.graph().outputs()[0].var, outputs[0], run_.stream) != 0;
  }

  const Node& node_;
  const Model& body_;
  Run& run_;
  size_t carried_;
  InputReader inputs_;
  BodyCall call_;
  OwnedBuffer number_;
  std::vector<Rows> rows_;
  std::vector<View> results_;
};

}  // namespace

std::unique_ptr<Control> make_control(const Model& model, size_t stage, Run& run) {
  const Node& node = *model.schedule().stages()[stage].front();
  if (kHasOperator<opr::If> && node.is<opr::If>())
    return std::make_unique<IfControl>(node, model.bodies(stage), run);
  if (kHasOperator<opr::While>) return std::make_unique<WhileControl>(node, *model.bodies(stage)[0], run);
  fail("this runtime was built without {}", node.type->name);
}

}  // namespace graven::runtime

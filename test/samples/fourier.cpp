#include "opr/fourier.h"

#include "test/support/samples.h"

namespace graven::test {
namespace {

const AddSamples kSamples{
    [](Fixture& f) { return apply<opr::DFT>({.inverse = true, .axis = 1}, {f.input({2, 9, 3, 2})}, {11}); },
    [](Fixture& f) {
      return apply<opr::STFT>({.onesided = true}, {f.input({2, 50, 1}), f.input({12})}, {5});
    },
};

}  // namespace
}  // namespace graven::test

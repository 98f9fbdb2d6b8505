// The CPU entry point. It is compiled once per instruction set, under the name ENTRY; the unnamed
// namespace stops the linker from sharing code between those copies.
namespace {
#include "target_host.h"
#include "fused_step.h"
}  // namespace

extern "C" __attribute__((flatten)) void ENTRY(const int* sizes, const float* weights, float* state,
                                               float* scratch, const float* features,
                                               float* probabilities) {
  Sizes own;
  __builtin_memcpy(&own, sizes, sizeof own);
  FusedStep(own, weights, state, scratch).run(features, probabilities);
}

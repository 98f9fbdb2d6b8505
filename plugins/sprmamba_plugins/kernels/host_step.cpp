// The CPU entry points, compiled once per instruction set under the names STEP, SCAN and TRAIN.
// The unnamed namespace stops the linker from sharing code between those copies.
namespace {
#include "target_host.h"
#include "fused_step.h"
#include "host_training.h"
}  // namespace

extern "C" __attribute__((flatten)) void STEP(const int* sizes, const float* weights, float* state,
                                              float* scratch, const float* features,
                                              float* probabilities) {
  Sizes own;
  __builtin_memcpy(&own, sizes, sizeof own);
  FusedStep(own, weights, state, scratch).run(features, probabilities);
}

extern "C" __attribute__((flatten)) void SCAN(const void* operands, long long sequence, int panel) {
  alignas(64) float scratch[2 * MOST_STATES * PANEL];
  ScanOperands<float> own;
  __builtin_memcpy(&own, operands, sizeof own);
  scan_sequence(own, sequence, panel, scratch);
}

// `tensors` and `sizes` are those of the Pass in host_training.h.
extern "C" __attribute__((flatten)) void TRAIN(int pass, float* const* tensors, const int* sizes,
                                               float epsilon) {
  train(Pass(pass), tensors, sizes, epsilon);
}

// The GPU entry point: one block per stream, with StepSizes.scratch_floats of shared memory.
#include "target_cuda.h"
#include "fused_step.h"

extern "C" __global__ void __launch_bounds__(256, 1)
    fused_step(const Sizes sizes, const float* __restrict__ weights, float* states,
               long long state_floats, const float* features, float* probabilities) {
  extern __shared__ Vec scratch[];
  const long long stream = blockIdx.x;
  FusedStep(sizes, weights, states + stream * state_floats, reinterpret_cast<float*>(scratch))
      .run(features + stream * sizes.feature_size, probabilities + stream * sizes.phases);
}

// A grid of (rows, STAGE_BLOCKS). SIZES lists the model's sizes, so that loops unroll and offsets
// fold.
#include "target_cuda.h"
#include "step_rows.h"

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    fused_step(const float* __restrict__ weights, const unsigned long long* handles, float* states,
               const float* features, float* probabilities, int rows, int state_floats) {
  extern __shared__ Vec scratch[];
  constexpr Sizes sizes{SIZES};
  const StepRows batch{handles, states, features, probabilities, rows, state_floats};
  batch.run(sizes, weights, blockIdx.x, blockIdx.y, reinterpret_cast<float*>(scratch));
}

// One block per stream. SIZES lists the model's sizes, so that loops unroll and offsets fold.
#include "target_cuda.h"
#include "fused_step.h"
#include "state_handle.h"

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    fused_step(const float* __restrict__ weights, const unsigned long long* handles,
               const float* features, float* probabilities) {
  extern __shared__ Vec scratch[];
  constexpr Sizes sizes{SIZES};
  const long long stream = blockIdx.x;
  probabilities += stream * sizes.phases;
  if (float* state = state_of(handles + 2 * stream))
    FusedStep(sizes, weights, state, reinterpret_cast<float*>(scratch))
        .run(features + stream * sizes.feature_size, probabilities);
  else
    for (int i = thread_index(); i < sizes.phases; i += THREADS)
      probabilities[i] = __uint_as_float(0x7fc00000);  // NaN
}

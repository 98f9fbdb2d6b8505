// A launch of the fused step: rows of features, each of which is one frame of some stream.
#pragma once

#include "fused_step.h"
#include "state_handle.h"

struct StepRows {
  const unsigned long long* handles;  // (rows, 2); rows with equal handles are frames of one stream
  float* states;                      // if `handles` is null: (rows, state_floats)
  const float* features;
  float* probabilities;
  int rows, state_floats;

  KERNEL_INLINE float* state(long long row) const {
    return handles ? state_of(handles + 2 * row) : states + row * state_floats;
  }

  // The block of a stream's first row steps all of that stream's rows, in order.
  KERNEL_INLINE void run(const Sizes& n, const float* weights, int first, float* scratch) const {
    float* own = state(first);
    if (!own) {
      for (int i = thread_index(); i < n.phases; i += thread_count())
        probabilities[(long long)first * n.phases + i] = __uint_as_float(0x7fc00000);  // NaN
      return;
    }
    for (int row = first - 1; row >= 0; --row)
      if (state(row) == own) return;
#pragma unroll 1
    for (long long row = first; row < rows; ++row) {
      if (state(row) != own) continue;
      FusedStep(n, weights, own, scratch)
          .run(features + row * n.feature_size, probabilities + row * n.phases);
      barrier();
    }
  }
};

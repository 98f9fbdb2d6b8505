// The recurrences of training on one CPU core: the scan, and the causal norm.
#pragma once

#include "training.h"

enum Pass { SCAN_FORWARD, SCAN_BACKWARD, NORM_FORWARD, NORM_BACKWARD };

// Adds neighbouring floats, again and again, which sums many rows in each instruction.
KERNEL_INLINE void sum_lanes(float* from, long long rows, float* to) {
  for (long long count = rows * LANES / 2; count >= rows; count /= 2) {
    float* out = count == rows ? to : from;
#pragma GCC ivdep
    for (long long i = 0; i < count; ++i) out[i] = from[2 * i] + from[2 * i + 1];
  }
}

// All the channels of one sequence, with (2 + 3 * length) * N * PANEL floats of scratch.
KERNEL_INLINE void scan_backward(const TrainingScan& scan, long long first, int length, int E,
                                 int N) {
  const long long rows = (long long)length * N;
  float *by_B = scan.scratch + (2 * N + rows) * PANEL, *by_C = by_B + rows * PANEL;
  for (int e = 0; e < E; e += LANES) scan.backward<LANES>(first, length, E, N, e, by_B, by_C, e > 0);
  sum_lanes(by_B, rows, scan.dB + first * N);
  sum_lanes(by_C, rows, scan.dC + first * N);
}

// The causal instance norm. All are (batch, length, E).
struct TrainingNorm {
  const float* x;
  float *y, *scale;  // written going forwards, read going backwards
  const float* dy;
  float* dx;

  KERNEL_INLINE void forward(long long first, int length, int E, int e, float epsilon) const {
    Vec mean{}, squares = splat(1.0f);  // Welford's, from the pseudo-frame
    for (int t = 0; t < length; ++t) {
      const long long at = (first + t) * E + e;
      const float share = 1.0f / float(t + 2);
      const Vec delta = load(x + at) - mean, centred = delta - delta * share;
      mean = mean + delta * share;
      squares = squares + delta * centred;
      store(scale + at, 1.0f / root(squares * share + epsilon));
      store(y + at, centred * load(scale + at));
    }
  }

  KERNEL_INLINE void backward(long long first, int length, int E, int e) const {
    Vec by_sum{}, by_squares{};  // of every later frame's running sums
    for (int t = length - 1; t >= 0; --t) {
      const long long at = (first + t) * E + e;
      const float share = 1.0f / float(t + 2);
      const Vec direct = load(dy + at) * load(scale + at), input = load(x + at);
      const Vec mean = input - load(y + at) / load(scale + at);
      const Vec by_variance = direct * load(y + at) * load(scale + at) * -0.5f;
      by_sum = by_sum - (direct + by_variance * mean * 2.0f) * share;
      by_squares = by_squares + by_variance * share;
      store(dx + at, direct + by_sum + input * by_squares * 2.0f);
    }
  }
};

// `tensors` are the members of the pass's struct, in order. `sizes` is batch, length, E and N.
KERNEL_INLINE void train(Pass pass, float* const* tensors, const int* sizes, float epsilon) {
  const int length = sizes[1], E = sizes[2], N = sizes[3];
  TrainingScan scan;
  TrainingNorm norm;
  __builtin_memcpy(&scan, tensors, sizeof scan);
  __builtin_memcpy(&norm, tensors, sizeof norm);
  for (long long first = 0; first < (long long)sizes[0] * length; first += length) {
    if (pass == SCAN_BACKWARD) scan_backward(scan, first, length, E, N);
    else for (int e = 0; e < E; e += LANES) {
      if (pass == SCAN_FORWARD) scan.forward<LANES>(first, length, E, N, e, nullptr);
      else if (pass == NORM_FORWARD) norm.forward(first, length, E, e, epsilon);
      else norm.backward(first, length, E, e);
    }
  }
}

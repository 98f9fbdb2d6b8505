// The recurrences of training, forwards and backwards, on one CPU core. In PyTorch each takes many
// passes over memory. Tensors are contiguous, and channels come in whole Vecs.
#pragma once

#include "selective_scan.h"

enum Pass { SCAN_FORWARD, SCAN_BACKWARD, NORM_FORWARD, NORM_BACKWARD };

struct TrainingScan {
  const float *x, *dt;  // (batch, length, E)
  const float* A;       // (N, E)
  const float *B, *C;   // (batch, length, N)
  const float* D;       // (E)
  float* y;             // like x; going backwards, its gradient
  float* scratch;       // 2 * N * PANEL floats, and 3 * length * N * PANEL more going backwards
  float *dx, *ddt, *dA, *dB, *dC, *dD;  // dA and dD are added to

  // One Vec of channels of one sequence. `kept` gets the state after each step, if it is not null.
  KERNEL_INLINE void forward(long long first, int length, int E, int N, int e, float* kept) const {
    float *h = scratch, *own_A = scratch + N * PANEL;
    for (int n = 0; n < N; ++n) store(own_A + n * PANEL, load(A + n * E + e));
    for (long long t = first; t < first + length; ++t) {
      const Vec step = load(dt + t * E + e);
      const Vec out = scan_step(h, t > first, load(x + t * E + e), step,
                                decay_by_state(step, own_A), B + t * N, C + t * N, load(D + e), N);
      if (!kept) store(y + t * E + e, out);
      else for (int n = 0; n < N; ++n) store(kept + ((t - first) * N + n) * LANES, load(h + n * PANEL));
    }
  }

  KERNEL_INLINE void backward(long long first, int length, int E, int N) const {
    const long long rows = (long long)length * N;
    float *g = scratch, *own_A = g + N * PANEL, *kept = own_A + N * PANEL;
    float *by_B = kept + rows * PANEL, *by_C = by_B + rows * PANEL;  // still to be summed over lanes
    for (int e = 0; e < E; e += LANES) {
      forward(first, length, E, N, e, kept);
      for (int n = 0; n < N; ++n) store(g + n * PANEL, Vec{});  // what later steps ask of h
      for (long long t = first + length - 1; t >= first; --t) {
        const Vec input = load(x + t * E + e), step = load(dt + t * E + e), dy = load(y + t * E + e);
        const Vec drive = step * input;
        Vec by_drive{}, by_step{};
        for (int n = 0; n < N; ++n) {
          const long long row = ((t - first) * N + n) * LANES;
          const Vec rate = load(own_A + n * PANEL), dh = load(g + n * PANEL) + dy * C[t * N + n];
          const Vec passed = dh * exponential(step * rate);
          const Vec by_rate = t > first ? passed * load(kept + row - N * LANES) : Vec{};
          store(by_B + row, (e ? load(by_B + row) : Vec{}) + dh * drive);
          store(by_C + row, (e ? load(by_C + row) : Vec{}) + dy * load(kept + row));
          store(dA + n * E + e, load(dA + n * E + e) + by_rate * step);
          store(g + n * PANEL, passed);
          by_drive = by_drive + dh * B[t * N + n];
          by_step = by_step + by_rate * rate;
        }
        store(dx + t * E + e, by_drive * step + dy * load(D + e));
        store(ddt + t * E + e, by_drive * input + by_step);
        store(dD + e, load(dD + e) + dy * input);
      }
    }
    sum_lanes(by_B, rows, dB + first * N);
    sum_lanes(by_C, rows, dC + first * N);
  }

  // Adds neighbouring floats, again and again, which sums many rows in each instruction.
  static KERNEL_INLINE void sum_lanes(float* from, long long rows, float* to) {
    for (long long count = rows * LANES / 2; count >= rows; count /= 2) {
      float* out = count == rows ? to : from;
#pragma GCC ivdep
      for (long long i = 0; i < count; ++i) out[i] = from[2 * i] + from[2 * i + 1];
    }
  }
};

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
    if (pass == SCAN_BACKWARD) scan.backward(first, length, E, N);
    else for (int e = 0; e < E; e += LANES) {
      if (pass == SCAN_FORWARD) scan.forward(first, length, E, N, e, nullptr);
      else if (pass == NORM_FORWARD) norm.forward(first, length, E, e, epsilon);
      else norm.backward(first, length, E, e);
    }
  }
}

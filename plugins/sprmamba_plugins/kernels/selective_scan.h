// Mamba's selective scan: h = exp(dt * A) * h + dt * B * x, and y = C . h + D * x.
#pragma once

#include "vector_math.h"
#include "teamwork.h"

// One step for a Vec of channels, by one team. `h` and `A` are panels with a row per state;
// h is read as zero unless `carry`.
template <class T>
KERNEL_INLINE Vec scan_step(float* h, bool carry, Vec x, Vec dt, const float* A, const T* B,
                            const T* C, Vec D, int states) {
  const Vec drive = dt * x;
  Vec y{};
  for (int n = member(); n < states; n += TEAM) {
    const Vec before = carry ? load(h + n * PANEL) : Vec{};
    const Vec after = exponential(dt * load(A + n * PANEL)) * before + drive * float(B[n]);
    store(h + n * PANEL, after);
    y = y + after * float(C[n]);
  }
  return team_sum(y) + D * x;
}

// x, dt and y are (batch, length, channels), B and C (batch, length, states), A (channels, states)
// and h (batch, channels, states). `h_out` may be `h_in`.
template <class T>
struct ScanOperands {
  const T *x, *dt;
  const float* A;
  const T *B, *C;
  const float *D, *h_in;
  T* y;
  float* h_out;
  int length, channels, states;
};

// One panel of channels of one sequence, by one block, with 2 * states * PANEL floats of scratch.
// A thread only ever touches its own rows of the scratch, so there is no barrier.
template <class T>
KERNEL_INLINE void scan_sequence(const ScanOperands<T>& p, long long sequence, int panel,
                                 float* scratch) {
  Dealer().deal(PANEL, [&](int at) {
    const int first = panel * PANEL + at, count = p.channels - first, N = p.states;
    const auto gather = [&](const auto* from, int stride) {
      return by_lane([&](int i) { return i < count ? float(from[(first + i) * stride]) : 0.0f; });
    };
    const auto scatter = [&](auto* to, int stride, Vec v) {
#pragma unroll
      for (int i = 0; i < LANES; ++i)
        if (i < count) to[(first + i) * stride] = v[i];
    };
    float* h = scratch + at;
    float* A = h + N * PANEL;
    const long long own_state = sequence * p.channels * N;
    for (int n = member(); n < N; n += TEAM) {
      store(h + n * PANEL, gather(p.h_in + own_state + n, N));
      store(A + n * PANEL, gather(p.A + n, N));
    }
    const Vec D = gather(p.D, 1);
    for (long long t = sequence * p.length; t < (sequence + 1) * p.length; ++t) {
      const Vec x = gather(p.x + t * p.channels, 1), dt = gather(p.dt + t * p.channels, 1);
      const Vec y = scan_step(h, true, x, dt, A, p.B + t * N, p.C + t * N, D, N);
      if (leader()) scatter(p.y + t * p.channels, 1, y);
    }
    for (int n = member(); n < N; n += TEAM)
      scatter(p.h_out + own_state + n, N, load(h + n * PANEL));
  });
}

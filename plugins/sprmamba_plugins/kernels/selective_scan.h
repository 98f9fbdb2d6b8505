// Mamba's selective scan: h = exp(dt * A) * h + dt * B * x, and y = C . h + D * x.
#pragma once

#include "vector_math.h"
#include "teamwork.h"

constexpr int MOST_STATES = 384;  // as in launch.py

// One step for a Vec of channels, by one team. `h` is a panel with a row per state, read as zero
// unless `carry`. decay(n) is exp(dt * A) for state n.
template <class T, class Decay>
KERNEL_INLINE Vec scan_step(float* h, bool carry, Vec x, Vec dt, Decay decay, const T* B,
                            const T* C, Vec D, int states) {
  const Vec drive = dt * x;
#pragma unroll 4
  for (int n = member(); n < states; n += TEAM)
    store(h + n * PANEL, decay(n) * (carry ? load(h + n * PANEL) : Vec{}) + drive * float(B[n]));
  return dot(h, C, states) + D * x;  // each member reads back only its own rows
}

// The decay where A, a panel like h, differs from state to state.
KERNEL_INLINE auto decay_by_state(Vec dt, const float* A) {
  return [=](int n) { return exponential(dt * load(A + n * PANEL)); };
}

// x and y are (batch, length, channels), dt (batch, length, heads), A (heads, decays), B and C
// (batch, length, states), D (channels) and h (batch, channels, states). `decays` is `states` or
// 1. A null `h_in` is zeros, a null `h_out` is not wanted, and the two may be the same.
template <class T>
struct ScanOperands {
  const T *x, *dt;
  const float* A;
  const T *B, *C;
  const float *D, *h_in;
  T* y;
  float* h_out;
  int length, channels, states, heads, decays;
};

// One panel of channels of one sequence, by one block, with 2 * states * PANEL floats of scratch.
// A thread only ever touches its own rows of the scratch, so there is no barrier.
template <class T>
KERNEL_INLINE void scan_sequence(const ScanOperands<T> p, long long sequence, int panel,
                                 float* scratch) {
  Dealer().deal(PANEL, [&](int at) {
    const int first = panel * PANEL + at, count = p.channels - first, N = p.states;
    if (count <= 0) return;
    // Lanes past the last channel repeat it, and are never stored.
    int channel[LANES], head[LANES];
#pragma unroll
    for (int i = 0; i < LANES; ++i) {
      channel[i] = first + (i < count ? i : count - 1);
      head[i] = channel[i] / (p.channels / p.heads);
    }
    const auto gather = [&](const auto* from, const int* index, int stride) {
      return by_lane([&](int i) { return float(from[index[i] * stride]); });
    };
    const auto scatter = [&](auto* to, int stride, Vec v) {
#pragma unroll
      for (int i = 0; i < LANES; ++i)
        if (count >= LANES || i < count) to[(first + i) * stride] = v[i];
    };
    float* h = scratch + at;
    float* A = h + N * PANEL;
    const long long own_state = sequence * p.channels * N;
    for (int n = member(); n < N; n += TEAM) {
      store(h + n * PANEL, p.h_in ? gather(p.h_in + own_state + n, channel, N) : Vec{});
      if (p.decays > 1) store(A + n * PANEL, gather(p.A + n, head, N));
    }
    const Vec D = gather(p.D, channel, 1), shared_A = gather(p.A, head, p.decays);
    for (long long t = sequence * p.length; t < (sequence + 1) * p.length; ++t) {
      const T* row = p.x + t * p.channels;
      const Vec x = count >= LANES ? by_lane([&](int i) { return float(row[first + i]); })
                                   : gather(row, channel, 1);
      const Vec dt = gather(p.dt + t * p.heads, head, 1);
      const T *B = p.B + t * N, *C = p.C + t * N;
      Vec y;
      if (p.decays > 1) {
        y = scan_step(h, true, x, dt, decay_by_state(dt, A), B, C, D, N);
      } else {  // one exponential serves all the states
        const Vec shared = exponential(dt * shared_A);
        y = scan_step(h, true, x, dt, [=](int) { return shared; }, B, C, D, N);
      }
      if (leader()) scatter(p.y + t * p.channels, 1, y);
    }
    if (p.h_out)
      for (int n = member(); n < N; n += TEAM)
        scatter(p.h_out + own_state + n, N, load(h + n * PANEL));
  });
}

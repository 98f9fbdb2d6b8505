// The scan of training, forwards and backwards. In PyTorch each takes many passes over memory.
// Tensors are contiguous, and channels come in whole panels.
#pragma once

#include "selective_scan.h"

struct TrainingScan {
  const float *x, *dt;  // (batch, length, E)
  const float* A;       // (N, E)
  const float *B, *C;   // (batch, length, N)
  const float* D;       // (E)
  float* y;             // like x; going backwards, its gradient
  float* scratch;       // two panels of N rows, followed when going backwards by `kept`
  float *dx, *ddt, *dA, *dB, *dC, *dD;  // dA and dD are added to

  // One Vec of channels of one sequence, by one team. `kept` gets the state after each step, in
  // rows of PITCH floats, if it is not null. A member only ever touches its own states' rows.
  template <int PITCH>
  KERNEL_INLINE void forward(long long first, int length, int E, int N, int e, float* kept) const {
    float *h = scratch, *own_A = scratch + N * PANEL;
    for (int n = member(); n < N; n += TEAM) store(own_A + n * PANEL, load(A + n * E + e));
    for (long long t = first; t < first + length; ++t) {
      const Vec step = load(dt + t * E + e);
      const Vec out = scan_step(h, t > first, load(x + t * E + e), step,
                                decay_by_state(step, own_A), B + t * N, C + t * N, load(D + e), N);
      if (kept) {
        for (int n = member(); n < N; n += TEAM)
          store(kept + ((t - first) * N + n) * PITCH, load(h + n * PANEL));
      } else if (leader()) {
        store(y + t * E + e, out);
      }
    }
  }

  // Likewise. by_B and by_C, laid out like `kept`, get each channel's share of dB and dC, added to
  // what they hold if `adds`.
  template <int PITCH>
  KERNEL_INLINE void backward(long long first, int length, int E, int N, int e, float* by_B,
                              float* by_C, bool adds) const {
    float *g = scratch, *own_A = g + N * PANEL, *kept = own_A + N * PANEL;
    forward<PITCH>(first, length, E, N, e, kept);
    for (int n = member(); n < N; n += TEAM) store(g + n * PANEL, Vec{});  // later steps' ask of h
    for (long long t = first + length - 1; t >= first; --t) {
      const Vec input = load(x + t * E + e), step = load(dt + t * E + e), dy = load(y + t * E + e);
      const Vec drive = step * input;
      Vec by_drive{}, by_step{};
      for (int n = member(); n < N; n += TEAM) {
        const long long row = ((t - first) * N + n) * PITCH;
        const Vec rate = load(own_A + n * PANEL), dh = load(g + n * PANEL) + dy * C[t * N + n];
        const Vec passed = dh * exponential(step * rate);
        const Vec by_rate = t > first ? passed * load(kept + row - N * PITCH) : Vec{};
        store(by_B + row, (adds ? load(by_B + row) : Vec{}) + dh * drive);
        store(by_C + row, (adds ? load(by_C + row) : Vec{}) + dy * load(kept + row));
        store(dA + n * E + e, load(dA + n * E + e) + by_rate * step);
        store(g + n * PANEL, passed);
        by_drive = by_drive + dh * B[t * N + n];
        by_step = by_step + by_rate * rate;
      }
      by_drive = team_sum(by_drive);
      by_step = team_sum(by_step);
      if (!leader()) continue;
      store(dx + t * E + e, by_drive * step + dy * load(D + e));
      store(ddt + t * E + e, by_drive * input + by_step);
      store(dD + e, load(dD + e) + dy * input);
    }
  }

  // On a GPU, each panel of each sequence has a block, and 2 * N * PANEL floats of the scratch.
  KERNEL_INLINE void forward_panel(long long sequence, int panel, int length, int E, int N) const {
    const long long block = sequence * (E / PANEL) + panel;
    Dealer().deal(PANEL, [&](int at) {
      TrainingScan own = *this;
      own.scratch += block * 2 * N * PANEL + at;
      own.forward<PANEL>(sequence * length, length, E, N, panel * PANEL + at, nullptr);
    });
  }

  // Here a block has (2 + length) * N * PANEL floats of scratch. No two blocks add to one float, so
  // a run can be repeated exactly, and the caller finishes the sums: dA is (batch, N, E), dD is
  // (batch, E), and dB and dC are (batch, panels, length, N, PANEL).
  KERNEL_INLINE void backward_panel(long long sequence, int panel, int length, int E, int N) const {
    const long long block = sequence * (E / PANEL) + panel;
    Dealer().deal(PANEL, [&](int at) {
      TrainingScan own = *this;
      own.scratch += block * (2 + length) * N * PANEL + at;
      own.dA += sequence * N * E;
      own.dD += sequence * E;
      const long long share = block * length * N * PANEL + at;
      own.backward<PANEL>(sequence * length, length, E, N, panel * PANEL + at, dB + share,
                          dC + share, false);
    });
  }
};

// One frame of one stream through every stage of the causal temporal model, by one thread block.
// A target header comes first. The weights and the state are each read front to back: layout.py
// packs and sizes them in the order in which this file takes them.
#pragma once

#include "selective_scan.h"

// StepSizes.as_array() in layout.py.
struct Sizes {
  int phases, feature_size, first_width, width, stages, blocks, window, stride, history;
  int expand, mlp_ratio, state_size, conv_width;
  int scans, attends, window_mixers, dilates, convolves;
  int row;  // floats in each activation buffer
};

constexpr float LAYER_NORM_EPSILON = 1e-5f;

// Where the frame stands in the sequences of one SRTM.
struct Position {
  int slots, slot;  // subsequences, and the frame's own
  int span, entry;  // size of the key and value rings, and the frame's place in them
  int visible;      // entries filled, this frame's included
};

// Every thread has its own copy, and all move their cursors in step.
class FusedStep {
 public:
  // `scratch` is shared by the block. A state of all zeros is the start of a case.
  KERNEL_INLINE FusedStep(const Sizes& sizes, const float* weights, float* state, float* scratch)
      : n(sizes), weights(weights), state(state), scratch(scratch) {}

  KERNEL_INLINE void run(const float* features, float* probabilities) {
    int* counter = reinterpret_cast<int*>(take_state(PANEL));
    frame = *counter;
    const int in_window = frame % n.window, in_subsequence = frame / n.stride;
    const Position window{1, 0, n.window, in_window, in_window + 1};
    const Position strided{n.stride, frame % n.stride, n.history, in_subsequence % n.history,
                           in_subsequence < n.history ? in_subsequence + 1 : n.history};

    norm_epsilon = *take_vector(1);
    const float* mean = take_vector(n.feature_size);
    const float* scale = take_vector(n.feature_size);
    for (int i = thread_index(); i < n.feature_size; i += thread_count())
      input()[i] = (features[i] - mean[i]) * scale[i];
    barrier();

    // Two calls, so that each is compiled for one width where the sizes are constants.
    width = n.first_width;
    stage(n.feature_size, window, strided);
    width = n.width;
#pragma unroll 1
    for (int s = 1; s < n.stages; ++s) stage(n.phases, window, strided);
    for (int i = thread_index(); i < n.phases; i += thread_count()) probabilities[i] = input()[i];
    if (thread_index() == 0) *counter = frame + 1;
  }

 private:
  const Sizes n;
  const float* weights;
  float* state;
  float* const scratch;
  int frame = 0, width = 0;
  float norm_epsilon = 0;

  // Activations. TAPS takes three rows, the last being the block's input; MERGED takes two.
  enum Row { TAPS = 0, U = 3, NORMED, GATE, CONVOLVED, QUERY, SELECTION, SCANNED, HIDDEN, MERGED,
             ROWS = MERGED + 2 };
  KERNEL_INLINE float* row(Row r) const { return scratch + r * n.row; }
  KERNEL_INLINE int longest_span() const {
    return padded(n.window > n.history ? n.window : n.history);
  }
  KERNEL_INLINE float* scores() const { return row(ROWS); }
  KERNEL_INLINE float* attention() const { return scores() + longest_span(); }
  KERNEL_INLINE float* input() const { return attention() + longest_span(); }
  KERNEL_INLINE float* residual() const { return row(TAPS) + 2 * padded(width); }

  KERNEL_INLINE int dilation(int b) const { return n.dilates ? 1 << b : 1; }

  KERNEL_INLINE float* take_state(long long floats) { return (state += floats) - floats; }
  KERNEL_INLINE const float* take_matrix(int rows, int outputs) {
    return (weights += rows * padded(outputs)) - rows * padded(outputs);
  }
  KERNEL_INLINE const float* take_vector(int size) { return take_matrix(1, size); }
  KERNEL_INLINE Linear take_linear(int inputs, int outputs) {
    return Linear{take_matrix(inputs + 1, outputs), inputs};
  }

  // The next linear layer on x; each leader hands its outputs to `finish`. Ends in a barrier.
  template <class F>
  KERNEL_INLINE void layer(const float* x, int inputs, int outputs, F finish) {
    const Linear linear = take_linear(inputs, outputs);
    Dealer().deal(outputs, [&](int at) {
      const Vec y = linear(x, at);
      if (leader()) finish(at, y);
    });
    barrier();
  }

  // input() to input(): features or probabilities in, probabilities out.
  KERNEL_INLINE void stage(int inputs, Position window, Position strided) {
    layer(input(), inputs, width, [&](int at, Vec x) { enter_block(0, at, x); });
#pragma unroll 1
    for (int b = 0; b < n.blocks; ++b) block(b, window, strided);

    float* logits = row(HIDDEN);
    layer(residual(), width, n.phases, [&](int at, Vec y) { store(logits + at, y); });
    const Vec top = largest_of(logits, n.phases);
    const Vec total = sum_of(logits, n.phases, [&](Vec y) { return exponential(y - top); });
    Dealer().deal(n.phases, [&](int at) {
      if (leader()) store(input() + at, exponential(load(logits + at) - top) / total);
    });
    barrier();
  }

  // Makes x the input of block b, whose ring of past inputs is next in the state.
  KERNEL_INLINE void enter_block(int b, int at, Vec x) {
    store(residual() + at, x);
    if (b == n.blocks) return;
    const int wrap = 2 * dilation(b) - 1, C = padded(width);
    float* oldest = state + (frame & wrap) * C + at;
    store(row(TAPS) + at, load(oldest));
    store(row(TAPS) + C + at, load(state + ((frame + dilation(b)) & wrap) * C + at));
    store(oldest, x);
  }

  KERNEL_INLINE void block(int b, Position window, Position strided) {
    take_state(2 * dilation(b) * padded(width));
    layer(row(TAPS), 3 * padded(width), width, [&](int at, Vec y) { enter_srtm(at, gelu(y)); });
#pragma unroll 1
    for (int last = 0; last < 2; ++last) {
      srtm(last >= n.window_mixers ? strided : window);
      layer(row(HIDDEN), n.mlp_ratio * width, width, [&](int at, Vec y) {
        const Vec u = load(row(U) + at) + y;
        if (last) store(row(U) + at, u);
        else enter_srtm(at, u);
      });
    }
    layer(row(U), width, width,
          [&](int at, Vec y) { enter_block(b + 1, at, load(residual() + at) + y); });
  }

  // Makes u the input of the SRTM that is next in the state. Norms work channel by channel,
  // so the thread that produced a value normalises it, which saves a barrier.
  KERNEL_INLINE void enter_srtm(int at, Vec u) {
    store(row(U) + at, u);
    normalise(state, at, u);
  }

  KERNEL_INLINE void normalise(float* moments, int at, Vec x) {
    float* mean = moments + column(at, 4);
    float* squares = mean + 2 * PANEL;
    const float share = 1.0f / float(frame + 2);
    const Vec delta = x - load(mean) - load(mean + PANEL), shift = delta * share;
    const Vec centred = delta - shift;
    accumulate(mean, shift);
    const Vec variance = (1.0f + accumulate(squares, delta * centred)) * share;
    store(row(NORMED) + at, centred / root(variance + norm_epsilon));
  }

  // A compensated sum: the row after `total` keeps what rounding took away.
  static KERNEL_INLINE Vec accumulate(float* total, Vec term) {
    const Vec before = load(total), full = term + load(total + PANEL), after = before + full;
    store(total, after);
    store(total + PANEL, full - (after - before));
    return after;
  }

  // NORMED to HIDDEN: all of an SRTM but its first norm and its last linear layer.
  KERNEL_INLINE void srtm(Position p) {
    const int inner = n.expand * width, N = n.state_size;
    // The channels of the attention, and of the gate and the scan. A branch alone reads them all.
    const int half = n.scans ? width / 2 : width, quarter = n.attends ? width / 4 : width;
    const int rank = (width + 15) / 16, past = n.conv_width - 1;
    const int E = padded(inner), H = padded(half), span = padded(p.span);
    const bool carry = p.visible > 1;

    float* norm_out = take_state(8 * padded(width)) + 4 * padded(width);
    const long long slot_floats = (past + N) * E + span * half + p.span * H;
    float* recent = take_state(p.slots * slot_floats) + p.slot * slot_floats;
    float* h = recent + past * E;
    float* keys = h + N * E;             // a matrix from the query to the scores
    float* values = keys + span * half;  // a matrix from the attention weights to the output

    {  // The three branches' projections, and the short convolution.
      const float* x = row(NORMED);
      Dealer dealer;
      const Linear gate = take_linear(quarter, inner);
      dealer.deal(inner, [&](int at) {
        const Vec y = gate(x, at);
        if (leader()) store(row(GATE) + at, silu(y));
      });
      const Linear in_proj = take_linear(quarter, inner);
      const float* conv = take_matrix(past + 2, inner);
      dealer.deal(inner, [&](int at) {
        Vec newer = in_proj(x + (n.attends ? quarter : 0), at);
        if (!leader()) return;
        const float* taps = conv + column(at, past + 2);
        Vec y = load(taps + (past + 1) * PANEL) + load(taps + past * PANEL) * newer;
        for (int k = past - 1; k >= 0; --k) {
          float* kept = recent + column(at, past) + k * PANEL;
          const Vec older = carry ? load(kept) : Vec{};
          y = y + load(taps + k * PANEL) * older;
          store(kept, newer);
          newer = older;
        }
        store(row(CONVOLVED) + at, y);
      });
      const Linear qkv = take_linear(half, 3 * H);
      dealer.deal(3 * H, [&](int at) {
        const Vec y = qkv(x + width - half, at);
        if (!leader()) return;
        if (at < H) {
          store(row(QUERY) + at, y);
        } else if (at < 2 * H) {
#pragma unroll
          for (int i = 0; i < LANES; ++i)
            if (at - H + i < half) keys[column(p.entry, half) + (at - H + i) * PANEL] = y[i];
        } else {
          store(values + column(at - 2 * H, p.span) + p.entry * PANEL, y);
        }
      });
      barrier();
    }
    {  // The scan's input-dependent parameters; the attention scores.
      Dealer dealer;
      const Linear x_proj = take_linear(inner, rank + 2 * N);
      dealer.deal(rank + 2 * N, [&](int at) {
        const Vec y = x_proj(row(CONVOLVED), at);
        if (leader()) store(row(SELECTION) + at, y);
      });
      dealer.deal(p.visible, [&](int at) {
        const Vec y = dot(keys + column(at, half), row(QUERY), half);
        if (leader()) store(scores() + at, y);
      });
      barrier();
    }
    {  // The scan; the attention weights, not yet divided by their sum.
      Dealer dealer;
      const Linear dt_proj = take_linear(rank, inner);
      const float* A = take_matrix(N, inner);
      const float* D = take_vector(inner);
      const float* B = row(SELECTION) + rank;
      dealer.deal(inner, [&](int at) {
        const Vec dt = softplus(dt_proj(row(SELECTION), at));
        const Vec y = scan_step(h + column(at, N), carry, load(row(CONVOLVED) + at), dt,
                                decay_by_state(dt, A + column(at, N)), B, B + N, load(D + at), N);
        if (leader()) store(row(SCANNED) + at, y);
      });
      const Vec top = largest_of(scores(), p.visible);
      dealer.deal(p.visible, [&](int at) {
        if (leader()) store(attention() + at, exponential(load(scores() + at) - top));
      });
      barrier();
    }
    {  // The gated layer norm of the scan, and beside it the attention's output.
      Dealer dealer;
      const float* gain = take_vector(inner);
      const float* bias = take_vector(inner);
      const float* y = row(SCANNED);
      const Vec mean = sum_of(y, inner) / float(inner);
      const Vec squares = sum_of(y, inner, [&](Vec v) { return (v - mean) * (v - mean); });
      const Vec scale = 1.0f / root(squares / float(inner) + LAYER_NORM_EPSILON);
      dealer.deal(inner, [&](int at) {
        const Vec normed = (load(y + at) - mean) * scale * load(gain + at) + load(bias + at);
        if (leader()) store(row(MERGED) + at, load(row(GATE) + at) * normed);
      });
      dealer.deal(half, [&](int at) {
        const Vec sum = dot(values + column(at, p.span), attention(), p.visible);
        const Vec total = sum_of(attention(), p.visible);
        if (leader()) store(row(MERGED) + E + at, gelu(sum / total));
      });
      barrier();
    }
    // The attention's own projection is folded into this layer.
    const float* beta = take_vector(width);
    layer(row(MERGED), E + half, width, [&](int at, Vec y) {
      normalise(norm_out, at, load(beta + at) * load(row(U) + at) + y);
    });
    layer(row(NORMED), width, n.mlp_ratio * width,
          [&](int at, Vec y) { store(row(HIDDEN) + at, gelu(y)); });
  }
};

// One frame of one stream through every stage of the causal temporal model, by one thread block.
// A target header comes first. The weights and the state are each read front to back: layout.py
// packs and sizes them in the order in which this file takes them.
#pragma once

#include "selective_scan.h"

constexpr int LAYOUT_VERSION = 1;  // as in layout.py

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

// How many floats of the weights and of the state have been taken.
struct Cursors {
  int weights, state;
};

KERNEL_INLINE void fill_with_nan(float* to, int count) {
  for (int i = thread_index(); i < count; i += thread_count()) to[i] = not_a_number();
}

// Every thread has its own copy, and all move their cursors in step.
class FusedStep {
 public:
  // `scratch` is shared by the block. A state of all zeros is the start of a case.
  KERNEL_INLINE FusedStep(const Sizes& sizes, const float* weights, float* state, float* scratch)
      : n(sizes), weights(weights), first_state(state), state(state), scratch(scratch) {
    take_state(PANEL);  // the frame counter
    const float* header = take_vector(2);
    norm_epsilon = header[0];
    weight_floats = int(header[1]) * PANEL;
  }

  KERNEL_INLINE void run(const float* features, float* probabilities) {
    int* counter = reinterpret_cast<int*>(first_state);
    const int frame = *counter;
    if (!read_features(features)) return fill_with_nan(probabilities, n.phases);
    run_stages(frame, 0, n.stages, probabilities);
    if (thread_index() == 0) *counter = frame + 1;
  }

  // The parts of `run`, for blocks that each take some of the stages.

  // The first stage's input. False if it is not finite, since that would spoil the state for good.
  KERNEL_INLINE bool read_features(const float* features) {
    const float* mean = take_vector(n.feature_size);
    const float* scale = take_vector(n.feature_size);
    return read_input(n.feature_size, [&](int i) { return (features[i] - mean[i]) * scale[i]; });
  }

  // A later stage's input, likewise.
  KERNEL_INLINE bool read_probabilities(const float* probabilities) {
    return read_input(n.phases, [&](int i) { return probabilities[i]; });
  }

  KERNEL_INLINE void run_stages(int frame_number, int first, int end, float* probabilities) {
    frame = frame_number;
    const int in_window = frame % n.window, in_subsequence = frame / n.stride;
    const Position window{1, 0, n.window, in_window, in_window + 1};
    const Position strided{n.stride, frame % n.stride, n.history, in_subsequence % n.history,
                           in_subsequence < n.history ? in_subsequence + 1 : n.history};

    // Two calls, so that each is compiled for one width where the sizes are constants.
    width = n.first_width;
    if (first == 0) stage(n.feature_size, window, strided);
    width = n.width;
#pragma unroll 1
    for (int s = first == 0 ? 1 : first; s < end; ++s) stage(n.phases, window, strided);
    for (int i = thread_index(); i < n.phases; i += thread_count()) probabilities[i] = input()[i];
  }

  KERNEL_INLINE Cursors cursors() const { return {weights_taken, int(state - first_state)}; }
  KERNEL_INLINE void move_to(Cursors to) {
    weights_taken = to.weights;
    state = first_state + to.state;
  }

 private:
  const Sizes n;
  const float* const weights;
  float* const first_state;
  float* state;
  float* const scratch;
  int frame = 0, width = 0;
  float norm_epsilon = 0;
  int weight_floats = 0, weights_taken = 0, weights_prefetched = 0;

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
    const float* matrix = weights + weights_taken;
    weights_taken += rows * padded(outputs);
    return matrix;
  }
  KERNEL_INLINE const float* take_vector(int size) { return take_matrix(1, size); }
  KERNEL_INLINE Linear take_linear(int inputs, int outputs) {
    return Linear{take_matrix(inputs + 1, outputs), inputs};
  }

  // The state of one SRTM: the moments of its two norms, and the frame's own slot.
  struct Mixer {
    float *moments, *slot;
    int slot_floats;
  };
  KERNEL_INLINE Mixer take_mixer(Position p) {
    const int half = attention_width();
    const int floats = (n.conv_width - 1 + n.state_size) * padded(n.expand * width) +
                       padded(p.span) * half + p.span * padded(half);
    float* moments = take_state(8 * padded(width));
    return {moments, take_state((long long)p.slots * floats) + (long long)p.slot * floats, floats};
  }
  KERNEL_INLINE int attention_width() const { return n.scans ? width / 2 : width; }

  // A row in the ring of block b's past inputs, which must be next in the state.
  KERNEL_INLINE float* tap(int b, int after_oldest) const {
    return state + ((frame + after_oldest) & (2 * dilation(b) - 1)) * padded(width);
  }

  // What block b will read of the state: both mixers, and then the next block's taps.
  KERNEL_INLINE void prefetch_state(int b, Position window, Position strided) {
    float* const start = state;
    for (int last = 0; last < 2; ++last) {
      const Mixer mixer = take_mixer(last >= n.window_mixers ? strided : window);
      prefetch(mixer.moments, 8 * padded(width));
      prefetch(mixer.slot, mixer.slot_floats);
    }
    if (b + 1 < n.blocks) {
      prefetch(tap(b + 1, 0), padded(width));
      prefetch(tap(b + 1, dilation(b + 1)), padded(width));
    }
    state = start;
  }

  // A phase is the work between two barriers.
  KERNEL_INLINE void end_phase() {
    if (PREFETCH) {
      constexpr int AHEAD = 8192;  // floats of weights
      const int from = weights_taken > weights_prefetched ? weights_taken : weights_prefetched;
      const int to = weights_taken + AHEAD < weight_floats ? weights_taken + AHEAD : weight_floats;
      prefetch(weights + from, to - from);
      weights_prefetched = to;
    }
    barrier();
  }

  template <class F>
  KERNEL_INLINE bool read_input(int size, F element) {
    for (int i = thread_index(); i < size; i += thread_count()) input()[i] = element(i);
    end_phase();
    // Every thread finds the same sum.
    return sum_of(input(), size, [](Vec v) { return v * 0.0f; })[0] == 0.0f;
  }

  // The next linear layer on x; each leader hands its outputs to `finish`. Ends in a barrier.
  template <class Vector, class F>
  KERNEL_INLINE void layer(Vector x, int inputs, int outputs, F finish) {
    const Linear linear = take_linear(inputs, outputs);
    Dealer().deal(outputs, [&](int at) {
      const Vec y = linear(x, at);
      if (leader()) finish(at, y);
    });
    end_phase();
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
    end_phase();
  }

  // Makes x the input of block b, whose ring of past inputs is next in the state.
  KERNEL_INLINE void enter_block(int b, int at, Vec x) {
    store(residual() + at, x);
    if (b == n.blocks) return;
    float* oldest = tap(b, 0) + at;
    store(row(TAPS) + at, load(oldest));
    store(row(TAPS) + padded(width) + at, load(tap(b, dilation(b)) + at));
    store(oldest, x);
  }

  KERNEL_INLINE void block(int b, Position window, Position strided) {
    take_state(2 * dilation(b) * padded(width));
    if (PREFETCH) prefetch_state(b, window, strided);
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
    const int half = attention_width(), quarter = n.attends ? width / 4 : width;
    const int rank = (width + 15) / 16, past = n.conv_width - 1;
    const int E = padded(inner), H = padded(half), span = padded(p.span);
    const bool carry = p.visible > 1;

    const Mixer mixer = take_mixer(p);
    float* norm_out = mixer.moments + 4 * padded(width);
    float* recent = mixer.slot;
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
      end_phase();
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
      end_phase();
    }
    const auto attend = [&](int at, auto weights, Vec total) {
      const Vec sum = dot(values + column(at, p.span), weights, p.visible);
      if (leader()) store(row(MERGED) + E + at, gelu(sum / total));
    };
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
      if (MERGED_PHASES) {  // The teams that the scan leaves idle finish the attention.
        dealer.deal(half, [&](int at) {
          const Vec top = largest_of(scores(), p.visible);
          const auto weigh = [&](Vec score) { return exponential(score - top); };
          const auto weights = computed([&](int k) { return weigh(splat(scores()[k]))[0]; });
          attend(at, weights, sum_of(scores(), p.visible, weigh));
        });
      } else {
        const Vec top = largest_of(scores(), p.visible);
        dealer.deal(p.visible, [&](int at) {
          if (leader()) store(attention() + at, exponential(load(scores() + at) - top));
        });
      }
      end_phase();
    }

    // The gated layer norm of the scan, of a Vec or of one float.
    const float* gain = take_vector(inner);
    const float* bias = take_vector(inner);
    const Vec mean = sum_of(row(SCANNED), inner) / float(inner);
    const Vec squares = sum_of(row(SCANNED), inner, [&](Vec v) { return (v - mean) * (v - mean); });
    const Vec scale = 1.0f / root(squares / float(inner) + LAYER_NORM_EPSILON);
    const auto gated = [&](auto read) {
      const Vec normed = (read(row(SCANNED)) - mean) * scale * read(gain) + read(bias);
      return read(row(GATE)) * normed;
    };
    if (!MERGED_PHASES) {  // That norm, and beside it the attention's output.
      Dealer dealer;
      dealer.deal(inner, [&](int at) {
        if (leader()) store(row(MERGED) + at, gated([&](const float* x) { return load(x + at); }));
      });
      dealer.deal(half, [&](int at) { attend(at, attention(), sum_of(attention(), p.visible)); });
      end_phase();
    }
    const auto merged = computed([&](int k) {
      if (!MERGED_PHASES || k >= E) return row(MERGED)[k];
      return gated([&](const float* x) { return splat(x[k]); })[0];
    });
    // The attention's own projection is folded into this layer.
    const float* beta = take_vector(width);
    layer(merged, E + half, width, [&](int at, Vec y) {
      normalise(norm_out, at, load(beta + at) * load(row(U) + at) + y);
    });
    layer(row(NORMED), width, n.mlp_ratio * width,
          [&](int at, Vec y) { store(row(HIDDEN) + at, gelu(y)); });
  }
};

// How a block shares out work. Each Vec of outputs belongs to one team: its members split the
// inputs between them, and its leader stores the result.
#pragma once

// Vectors are padded with zeros to whole panels. A matrix is a run of panels, each holding PANEL
// outputs for one input after another, so a warp or a CPU core reads consecutive addresses.
constexpr int PANEL = 16;

KERNEL_INLINE int padded(int n) { return (n + PANEL - 1) & -PANEL; }
KERNEL_INLINE int member() { return thread_index() % TEAM; }
KERNEL_INLINE bool leader() { return member() == 0; }

// Where output `at` starts in a matrix whose panels have `rows` rows.
KERNEL_INLINE int column(int at, int rows) { return (at & -PANEL) * rows + (at & (PANEL - 1)); }

// Deals the Vecs of several vectors round the teams, so that the jobs between two barriers
// run side by side.
struct Dealer {
  int next = thread_index() / TEAM * LANES;

  template <class F>
  KERNEL_INLINE void deal(int size, F job) {
#pragma unroll 1
    for (; next < padded(size); next += thread_count() / TEAM * LANES) job(next);
    next -= padded(size);
  }
};

KERNEL_INLINE Vec team_sum(Vec v) {
  return team_reduce(v, [](Vec a, Vec b) { return a + b; });
}

// The whole block asks for these floats, which start at a panel, without waiting for them.
KERNEL_INLINE void prefetch(const float* from, int floats) {
  constexpr int SECTOR = 8;
#pragma unroll 1
  for (int i = thread_index() * SECTOR; i < floats; i += thread_count() * SECTOR)
    prefetch_sector(from + i);
}

// A vector whose elements are computed as they are read.
template <class F>
struct Computed {
  F element;
  KERNEL_INLINE float operator[](int k) const { return element(k); }
};
template <class F>
KERNEL_INLINE Computed<F> computed(F element) {
  return {element};
}

// The sum over k < count of x[k] times row k of a panel. The loops are the same for all members,
// so that they unroll where `count` is a constant.
template <class Vector>
KERNEL_INLINE Vec dot(const float* panel, Vector x, int count) {
  Vec a{}, b{}, c{}, d{};  // four chains hide the latency of the loads and the additions
  int done = 0;
  for (; done + 4 * TEAM <= count; done += 4 * TEAM) {
    const int k = done + member();
    a = a + load(panel + k * PANEL) * float(x[k]);
    b = b + load(panel + (k + TEAM) * PANEL) * float(x[k + TEAM]);
    c = c + load(panel + (k + 2 * TEAM) * PANEL) * float(x[k + 2 * TEAM]);
    d = d + load(panel + (k + 3 * TEAM) * PANEL) * float(x[k + 3 * TEAM]);
  }
  for (; done < count; done += TEAM) {
    const int k = done + member();
    if (k < count) a = a + load(panel + k * PANEL) * float(x[k]);
  }
  return team_sum((a + b) + (c + d));
}

// Combines term(x[i]) over i < count, in every lane of every member's result.
template <class Term, class Combine>
KERNEL_INLINE Vec fold(const float* x, int count, float neutral, Term term, Combine combine) {
  Vec v = splat(neutral);
  int i = member() * LANES;
  if (SHORT_CHAINS) {  // four whole Vecs at a time, whose loads need not wait for each other
    constexpr int PACE = TEAM * LANES;
    for (int left = count; left >= 4 * PACE; left -= 4 * PACE, i += 4 * PACE) {
      const Vec near = combine(term(load(x + i)), term(load(x + i + PACE)));
      const Vec far = combine(term(load(x + i + 2 * PACE)), term(load(x + i + 3 * PACE)));
      v = combine(v, combine(near, far));
    }
  }
  for (; i < count; i += TEAM * LANES)
    v = combine(v, first_lanes(term(load(x + i)), count - i, neutral));
  v = team_reduce(v, combine);
#pragma unroll
  for (int distance = LANES / 2; distance > 0; distance /= 2)
    v = combine(v, by_lane([&](int i) { return v[i ^ distance]; }));
  return v;
}

template <class Term>
KERNEL_INLINE Vec sum_of(const float* x, int count, Term term) {
  return fold(x, count, 0.0f, term, [](Vec a, Vec b) { return a + b; });
}

KERNEL_INLINE Vec sum_of(const float* x, int count) {
  return sum_of(x, count, [](Vec v) { return v; });
}

KERNEL_INLINE Vec largest_of(const float* x, int count) {
  return fold(x, count, -3e38f, [](Vec v) { return v; }, [](Vec a, Vec b) { return larger(a, b); });
}

// A matrix whose last row is its bias.
struct Linear {
  const float* panels;
  int inputs;

  template <class Vector>
  KERNEL_INLINE Vec operator()(Vector x, int at) const {
    const float* panel = panels + column(at, inputs + 1);
    return load(panel + inputs * PANEL) + dot(panel, x, inputs);
  }
};

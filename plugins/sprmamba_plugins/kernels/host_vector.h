// Vec on a CPU: the widest register that this compilation may use (GCC and Clang).
#pragma once

#define KERNEL_INLINE inline __attribute__((always_inline))

#if defined(__AVX512F__)
constexpr int LANES = 16;
#elif defined(__AVX2__)
constexpr int LANES = 8;
#else
constexpr int LANES = 4;
#endif

typedef float Vec __attribute__((vector_size(4 * LANES)));
typedef unsigned VecBits __attribute__((vector_size(4 * LANES)));

template <class F>
KERNEL_INLINE Vec by_lane(F f) {
  Vec v{};
#pragma GCC unroll 16
  for (int i = 0; i < LANES; ++i) v[i] = f(i);
  return v;
}

KERNEL_INLINE Vec load(const float* p) {
  Vec v;
  __builtin_memcpy(&v, p, sizeof v);
  return v;
}
KERNEL_INLINE void store(float* p, Vec v) { __builtin_memcpy(p, &v, sizeof v); }

KERNEL_INLINE Vec if_less(Vec a, Vec b, Vec yes, Vec no) { return a < b ? yes : no; }

KERNEL_INLINE Vec root(Vec v) {
  return by_lane([&](int i) { return __builtin_sqrtf(v[i]); });
}

// Moves each lane's low nine bits into the sign and exponent.
KERNEL_INLINE Vec shift_to_exponent(Vec v) { return (Vec)((VecBits)v << 23); }

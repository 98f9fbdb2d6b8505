// The primitives of a CPU that do not depend on how many threads make a block (GCC and Clang).
// Vec is the widest register that this compilation may use.
#pragma once

#include "tuning.h"

#define KERNEL_INLINE inline __attribute__((always_inline))

#if defined(VECTOR_FLOATS)
constexpr int LANES = VECTOR_FLOATS;
#elif defined(__AVX512F__)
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

KERNEL_INLINE Vec native_exponential(Vec v) {
  return by_lane([&](int i) { return __builtin_expf(v[i]); });
}

KERNEL_INLINE float not_a_number() { return __builtin_nanf(""); }

// Moves each lane's low nine bits into the sign and exponent.
KERNEL_INLINE Vec shift_to_exponent(Vec v) { return (Vec)((VecBits)v << 23); }

// A real read, as on a GPU, so that AddressSanitizer checks it. Its value may be out of date.
__attribute__((no_sanitize("thread"))) inline void prefetch_sector(const float* address) {
  static_cast<void>(*static_cast<const volatile float*>(address));
}

KERNEL_INLINE void store_release(int* p, int value) {
  __atomic_store_n(p, value, __ATOMIC_RELEASE);
}
KERNEL_INLINE int load_acquire(const int* p) { return __atomic_load_n(p, __ATOMIC_ACQUIRE); }

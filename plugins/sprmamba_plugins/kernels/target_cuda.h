// The primitives of a CUDA thread block. THREADS, its size, is a multiple of 32.
#pragma once

#include "tuning.h"

#define KERNEL_INLINE __device__ __forceinline__

constexpr int LANES = VECTOR_FLOATS;  // floats in a Vec: one load of up to 128 bits
constexpr int TEAM = 8;               // neighbouring threads of a warp that share one sum

struct alignas(4 * LANES) Vec {
  float lane[LANES];
  KERNEL_INLINE float& operator[](int i) { return lane[i]; }
  KERNEL_INLINE float operator[](int i) const { return lane[i]; }
};

// float16 storage. NVRTC has no cuda_fp16.h unless the toolkit is installed.
struct Half {
  unsigned short bits;
  KERNEL_INLINE void operator=(float x) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x)); }
  KERNEL_INLINE explicit operator float() const {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
  }
};

// Without a loop, since thousands of them would make compiling ten times slower.
template <class F>
KERNEL_INLINE Vec by_lane(F f) {
#if VECTOR_FLOATS == 1
  return Vec{{f(0)}};
#elif VECTOR_FLOATS == 2
  return Vec{{f(0), f(1)}};
#else
  return Vec{{f(0), f(1), f(2), f(3)}};
#endif
}

KERNEL_INLINE float plus(float a, float b) { return a + b; }
KERNEL_INLINE float minus(float a, float b) { return a - b; }
KERNEL_INLINE float times(float a, float b) { return a * b; }
KERNEL_INLINE float over(float a, float b) { return SHORT_CHAINS ? __fdividef(a, b) : a / b; }

#define VEC_OPERATOR(op, f)                                \
  KERNEL_INLINE Vec operator op(Vec a, Vec b) {            \
    return by_lane([&](int i) { return f(a[i], b[i]); });  \
  }                                                        \
  KERNEL_INLINE Vec operator op(Vec a, float b) {          \
    return by_lane([&](int i) { return f(a[i], b); });     \
  }                                                        \
  KERNEL_INLINE Vec operator op(float a, Vec b) {          \
    return by_lane([&](int i) { return f(a, b[i]); });     \
  }
VEC_OPERATOR(+, plus)
VEC_OPERATOR(-, minus)
VEC_OPERATOR(*, times)
VEC_OPERATOR(/, over)
#undef VEC_OPERATOR

KERNEL_INLINE Vec load(const float* p) { return *reinterpret_cast<const Vec*>(p); }
KERNEL_INLINE void store(float* p, Vec v) { *reinterpret_cast<Vec*>(p) = v; }

KERNEL_INLINE Vec if_less(Vec a, Vec b, Vec yes, Vec no) {
  return by_lane([&](int i) { return a[i] < b[i] ? yes[i] : no[i]; });
}

KERNEL_INLINE Vec root(Vec v) {
  return by_lane([&](int i) {
    if (!SHORT_CHAINS) return sqrtf(v[i]);
    float x;
    asm("sqrt.approx.f32 %0, %1;" : "=f"(x) : "f"(v[i]));
    return x;
  });
}

KERNEL_INLINE Vec native_exponential(Vec v) {
  return by_lane([&](int i) { return __expf(v[i]); });
}

KERNEL_INLINE float not_a_number() { return __uint_as_float(0x7fc00000); }

// Moves each lane's low nine bits into the sign and exponent.
KERNEL_INLINE Vec shift_to_exponent(Vec v) {
  return by_lane([&](int i) { return __uint_as_float(__float_as_uint(v[i]) << 23); });
}

KERNEL_INLINE int thread_index() {
  __builtin_assume(threadIdx.x < THREADS);  // which removes many loops of one round
  return threadIdx.x;
}
KERNEL_INLINE int thread_count() { return THREADS; }
KERNEL_INLINE void barrier() { __syncthreads(); }

// Starts to bring the 32 bytes around `address` into the L1 cache. A prefetch instruction reaches
// only L2, so this copies a word that nobody reads or waits for.
KERNEL_INLINE void prefetch_sector(const float* address) {
#if __CUDA_ARCH__ >= 800
  __shared__ float unread[THREADS];
  const unsigned to = __cvta_generic_to_shared(unread + threadIdx.x);
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(to), "l"(address));
#else
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
#endif
}

// For a word that passes between blocks, with all that was written before it.
KERNEL_INLINE void store_release(int* p, int value) {
  asm volatile("st.release.gpu.s32 [%0], %1;" ::"l"(p), "r"(value) : "memory");
}
KERNEL_INLINE int load_acquire(const int* p) {
  int value;
  asm volatile("ld.acquire.gpu.s32 %0, [%1];" : "=r"(value) : "l"(p) : "memory");
  return value;
}
KERNEL_INLINE void pause_thread() { __nanosleep(100); }

// Combines v over the caller's team. Every member calls it and gets the result.
template <class F>
KERNEL_INLINE Vec team_reduce(Vec v, F combine) {
  const unsigned team = (~0u >> (32 - TEAM)) << (threadIdx.x % 32 / TEAM * TEAM);
  const unsigned members = SHORT_CHAINS ? ~0u : team;
#pragma unroll
  for (int distance = TEAM / 2; distance > 0; distance /= 2)
    v = combine(v, by_lane([&](int i) { return __shfl_xor_sync(members, v[i], distance); }));
  return v;
}

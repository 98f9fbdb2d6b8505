// The primitives of a CUDA thread block. THREADS, its size, is a multiple of 32.
#pragma once

#define KERNEL_INLINE __device__ __forceinline__

constexpr int LANES = 4;  // floats in a Vec: one 128-bit load
constexpr int TEAM = 8;   // neighbouring threads of a warp that share one sum

struct alignas(16) Vec {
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

template <class F>
KERNEL_INLINE Vec by_lane(F f) {
  return Vec{{f(0), f(1), f(2), f(3)}};
}

#define VEC_OPERATOR(op)                                   \
  KERNEL_INLINE Vec operator op(Vec a, Vec b) {            \
    return by_lane([&](int i) { return a[i] op b[i]; });   \
  }                                                        \
  KERNEL_INLINE Vec operator op(Vec a, float b) {          \
    return by_lane([&](int i) { return a[i] op b; });      \
  }                                                        \
  KERNEL_INLINE Vec operator op(float a, Vec b) {          \
    return by_lane([&](int i) { return a op b[i]; });      \
  }
VEC_OPERATOR(+)
VEC_OPERATOR(-)
VEC_OPERATOR(*)
VEC_OPERATOR(/)
#undef VEC_OPERATOR

KERNEL_INLINE Vec load(const float* p) { return *reinterpret_cast<const Vec*>(p); }
KERNEL_INLINE void store(float* p, Vec v) { *reinterpret_cast<Vec*>(p) = v; }

KERNEL_INLINE Vec if_less(Vec a, Vec b, Vec yes, Vec no) {
  return by_lane([&](int i) { return a[i] < b[i] ? yes[i] : no[i]; });
}

KERNEL_INLINE Vec root(Vec v) {
  return by_lane([&](int i) { return sqrtf(v[i]); });
}

// Moves each lane's low nine bits into the sign and exponent.
KERNEL_INLINE Vec shift_to_exponent(Vec v) {
  return by_lane([&](int i) { return __uint_as_float(__float_as_uint(v[i]) << 23); });
}

KERNEL_INLINE int thread_index() { return threadIdx.x; }
KERNEL_INLINE int thread_count() { return THREADS; }
KERNEL_INLINE void barrier() { __syncthreads(); }

// Combines v over the caller's team. Every member calls it and gets the result.
template <class F>
KERNEL_INLINE Vec team_reduce(Vec v, F combine) {
  const unsigned members = (~0u >> (32 - TEAM)) << (threadIdx.x % 32 / TEAM * TEAM);
#pragma unroll
  for (int distance = TEAM / 2; distance > 0; distance /= 2)
    v = combine(v, by_lane([&](int i) { return __shfl_xor_sync(members, v[i], distance); }));
  return v;
}

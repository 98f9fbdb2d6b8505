// A grid of (sequences, panels of channels).
#include "target_cuda.h"
#include "selective_scan.h"

#define SCAN_KERNEL(name, T)                                                                \
  extern "C" __global__ void __launch_bounds__(THREADS, 1)                                  \
      name(const T* x, const T* dt, const float* A, const T* B, const T* C, const float* D, \
           const float* h_in, T* y, float* h_out, int length, int channels, int states,     \
           int heads, int decays) {                                                         \
    extern __shared__ Vec scratch[];                                                        \
    const ScanOperands<T> operands{x, dt, A, B, C, D, h_in, y, h_out,                       \
                                   length, channels, states, heads, decays};                \
    scan_sequence(operands, blockIdx.x, blockIdx.y, reinterpret_cast<float*>(scratch));     \
  }
SCAN_KERNEL(selective_scan_fp32, float)
SCAN_KERNEL(selective_scan_fp16, Half)

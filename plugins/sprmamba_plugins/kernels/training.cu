// The scan of training, on a grid of (sequences, panels of channels).
#include "target_cuda.h"
#include "training.h"

extern "C" __global__ void __launch_bounds__(THREADS)
    training_scan_forward(const float* x, const float* dt, const float* A, const float* B,
                          const float* C, const float* D, float* y, float* scratch, int length,
                          int channels, int states) {
  const TrainingScan scan{x, dt, A, B, C, D, y, scratch};
  scan.forward_panel(blockIdx.x, blockIdx.y, length, channels, states);
}

extern "C" __global__ void __launch_bounds__(THREADS)
    training_scan_backward(const float* x, const float* dt, const float* A, const float* B,
                           const float* C, const float* D, float* dy, float* scratch, float* dx,
                           float* ddt, float* dA, float* dB, float* dC, float* dD, int length,
                           int channels, int states) {
  const TrainingScan scan{x, dt, A, B, C, D, dy, scratch, dx, ddt, dA, dB, dC, dD};
  scan.backward_panel(blockIdx.x, blockIdx.y, length, channels, states);
}

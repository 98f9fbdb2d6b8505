// Copies an array of bytes (rows, columns, channels) with any strides into one without gaps.
// One block per row.
#include "target_cuda.h"

extern "C" __global__ void __launch_bounds__(THREADS)
    pack_bytes(const unsigned char* source, unsigned char* packed, long long row_stride,
               long long column_stride, long long channel_stride, int columns, int channels) {
  const long long row = blockIdx.x;
  const int width = columns * channels;
  for (int i = thread_index(); i < width; i += thread_count())
    packed[row * width + i] =
        source[row * row_stride + i / channels * column_stride + i % channels * channel_stride];
}

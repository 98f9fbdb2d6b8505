// What the simulated driver finds in a module, under the name simulated_KERNEL.
#pragma once

#include <cstddef>
#include <cstdint>

constexpr size_t MOST_SHARED_BYTES = 163 << 10;  // of a block, on a Jetson Orin

struct Dim3 {
  unsigned x, y, z;
};

struct SimulatedKernel {
  unsigned threads;
  size_t parameters;
  const size_t* sizes;
  const bool* is_pointer;
  // Each argument is in the low bytes of a word. False if a block overran its shared memory.
  bool (*run)(Dim3 grid, size_t shared_bytes, const uint64_t* arguments);
};

// Stands in for the real target_cuda.h, so that a .cu file compiles for the simulated driver.
// A block is one thread, and the blocks run one by one in ascending order, x fastest.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <type_traits>
#include <utility>

#include "module.h"
#include "target_host.h"

constexpr unsigned LAUNCHED_THREADS = THREADS;
#undef THREADS
#define THREADS 1

#define __global__ __attribute__((used))
#define __launch_bounds__(...)
#define __shared__

#ifdef __aarch64__
using Half = __fp16;
#else
using Half = _Float16;
#endif

static Dim3 gridDim, blockIdx;
constexpr Dim3 threadIdx{0, 0, 0};

inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }

// No other block is running, so one that waits for another would wait for ever.
inline void pause_thread() { std::abort(); }

// The kernels declare their shared memory under this name.
extern "C" {
alignas(64) Vec scratch[MOST_SHARED_BYTES / sizeof(Vec) + 64];
}

template <auto kernel>
struct Simulation;

template <class... Parameters, void (*kernel)(Parameters...)>
struct Simulation<kernel> {
  static constexpr size_t sizes[] = {sizeof(Parameters)...};
  static constexpr bool is_pointer[] = {std::is_pointer_v<Parameters>...};

  template <class T>
  static T from_word(uint64_t word) {
    static_assert(sizeof(T) <= sizeof word);
    T value;
    std::memcpy(&value, &word, sizeof value);
    return value;
  }

  template <size_t... i>
  static void call(const uint64_t* arguments, std::index_sequence<i...>) {
    kernel(from_word<Parameters>(arguments[i])...);
  }

  static bool run(Dim3 grid, size_t shared_bytes, const uint64_t* arguments) {
    auto* margin = reinterpret_cast<unsigned char*>(scratch) + shared_bytes;
    gridDim = grid;
    for (blockIdx.z = 0; blockIdx.z < grid.z; ++blockIdx.z)
      for (blockIdx.y = 0; blockIdx.y < grid.y; ++blockIdx.y)
        for (blockIdx.x = 0; blockIdx.x < grid.x; ++blockIdx.x) {
          std::memset(scratch, 0xff, shared_bytes + 1024);  // a block finds junk there: NaN
          call(arguments, std::index_sequence_for<Parameters...>());
          if (std::count(margin, margin + 1024, 0xff) != 1024) return false;
        }
    return true;
  }

  static constexpr SimulatedKernel entry{LAUNCHED_THREADS, sizeof...(Parameters), sizes, is_pointer,
                                         run};
};

#define SIMULATE(name)                                                              \
  extern "C" __attribute__((visibility("default"))) const SimulatedKernel simulated_##name = \
      Simulation<name>::entry;

// The primitives of a CPU core: a block of one thread, which is its own team.
#pragma once

#include "host_vector.h"

constexpr int TEAM = 1;

KERNEL_INLINE int thread_index() { return 0; }
KERNEL_INLINE int thread_count() { return 1; }
KERNEL_INLINE void barrier() {}

template <class F>
KERNEL_INLINE Vec team_reduce(Vec v, F) {
  return v;
}

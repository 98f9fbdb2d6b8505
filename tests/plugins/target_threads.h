// A thread block made of real threads, with a GPU's vector width and team size.
#pragma once

#include <pthread.h>
#include <sched.h>

#include <atomic>
#include <cstdint>
#include <cstring>

#include "host_vector.h"

static_assert(LANES == 4, "compile without AVX");
constexpr int TEAM = 8;

#ifdef __aarch64__
using Half = __fp16;
#else
using Half = _Float16;
#endif

inline int block_threads, dropped_barrier_line;
inline pthread_barrier_t block_barrier;
inline thread_local int own_index;

inline int thread_index() { return own_index; }
inline int thread_count() { return block_threads; }
inline void barrier(int line = __builtin_LINE()) {
  if (line != dropped_barrier_line) pthread_barrier_wait(&block_barrier);
}

// A warp shuffle orders no other memory access, so this must not either, or it would hide races.
// Each value travels with its round's number in one relaxed atomic word.
inline std::atomic<uint64_t> mailboxes[2][1024][LANES];
inline thread_local uint64_t own_round;

template <class F>
Vec team_reduce(Vec v, F combine) {
  auto* boxes = mailboxes[++own_round % 2];
  for (int i = 0; i < LANES; ++i)
    boxes[own_index][i].store(own_round << 32 | ((VecBits)v)[i], std::memory_order_relaxed);
  const int first = own_index / TEAM * TEAM;
  for (int sender = first; sender < first + TEAM; ++sender) {
    VecBits bits;
    for (int i = 0; i < LANES; ++i) {
      uint64_t word;
      while ((word = boxes[sender][i].load(std::memory_order_relaxed)) >> 32 != own_round)
        sched_yield();
      bits[i] = unsigned(word);
    }
    v = sender == first ? (Vec)bits : combine(v, (Vec)bits);
  }
  return v;
}

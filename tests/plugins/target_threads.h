// Thread blocks made of real threads, with a GPU's team size.
#pragma once

#include <pthread.h>
#include <sched.h>

#include <atomic>
#include <cstdint>
#include <set>

#include "host_vector.h"

constexpr int TEAM = 8;

#ifdef __aarch64__
using Half = __fp16;
#else
using Half = _Float16;
#endif

constexpr int MOST_BLOCKS = 4;
inline int block_threads;
inline std::set<int> dropped_barriers;  // counted from a thread's first, which is 0
inline pthread_barrier_t block_barriers[MOST_BLOCKS];
inline thread_local int own_block, own_index, own_barrier;
inline thread_local uint64_t own_round, shuffles_by_phase;

inline int thread_index() { return own_index; }
inline int thread_count() { return block_threads; }
inline void pause_thread() { sched_yield(); }
inline void block_ends() { pthread_barrier_wait(block_barriers + own_block); }
inline void barrier() {
  shuffles_by_phase = shuffles_by_phase * 1009 + own_round;
  if (!dropped_barriers.count(own_barrier++)) pthread_barrier_wait(block_barriers + own_block);
}

// A warp shuffle orders no other memory access, so this must not either, or it would hide races.
// Each value travels with its round's number in one relaxed atomic word.
inline std::atomic<uint64_t> mailboxes[MOST_BLOCKS][2][1024][LANES];

template <class F>
Vec team_reduce(Vec v, F combine) {
  auto* boxes = mailboxes[own_block][++own_round % 2];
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

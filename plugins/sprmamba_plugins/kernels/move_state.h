// Copies between a stream's state and the step graph's tensors, at places that depend on the frame
// number. That number is the state's first word and the tensors' too.
#pragma once

// A row of a table from state_moves.py.
struct Move {
  long long tensor, state, floats, slots, slot_stride, divisor, period, shift, ring;
};

// One move, by one block. All the reads of a step come before all its writes.
KERNEL_INLINE void move_state(const Move& m, bool first, bool write, float* state, float* tensors) {
  const int frame = *reinterpret_cast<int*>(write ? tensors : state);
  float* kept = state + m.state + frame % m.slots * m.slot_stride +
                (frame / m.divisor % m.period + m.shift) % m.ring * m.floats;
  const float* from = write ? tensors + m.tensor : kept;
  float* to = write ? kept : tensors + m.tensor;
  for (long long i = thread_index(); i < m.floats; i += thread_count()) to[i] = from[i];
  if (first && thread_index() == 0) *reinterpret_cast<int*>(write ? state : tensors) = frame + write;
}

// A launch of the fused step: rows of features, each of which is one frame of some stream.
#pragma once

#include "fused_step.h"
#include "state_handle.h"

// What one of a stream's blocks tells the next. These follow the frame counter in the state.
struct Handover {
  int rows_done;    // in this launch; their probabilities are the next block's input
  Cursors cursors;  // where the next block's stages start
};
static_assert(sizeof(int) + (STAGE_BLOCKS - 1) * sizeof(Handover) <= PANEL * sizeof(float));

struct StepRows {
  const unsigned long long* handles;  // (rows, 2); rows with equal handles are frames of one stream
  float* states;                      // if `handles` is null: (rows, state_floats)
  const float* features;
  float* probabilities;
  int rows, state_floats;

  // The blocks of a stream's first row step all of that stream's rows, in order. `part` says which
  // of these blocks this is. It waits only for the part before it, which a GPU starts first.
  KERNEL_INLINE void run(const Sizes& n, const float* weights, int first_row, int part,
                         float* scratch) const {
    const int most_parts = n.stages < STAGE_BLOCKS ? n.stages : STAGE_BLOCKS;
    const int parts = handles ? most_parts : 1;  // without handles, a stream has only one row
    const bool starts = parts == 1 || part == 0;
    const bool ends = parts == 1 || part == parts - 1;
    float* own = state(first_row);
    if (!own && part == 0) fill_with_nan(probabilities + (long long)first_row * n.phases, n.phases);
    if (!own || part >= parts) return;
    for (int row = first_row - 1; row >= 0; --row)
      if (state(row) == own) return;

    int* counter = reinterpret_cast<int*>(own);
    Handover* outgoing = reinterpret_cast<Handover*>(counter + 1) + part;
    Handover* incoming = outgoing - 1;
    const int first_stage = starts ? 0 : part * n.stages / parts;
    const int end_stage = ends ? n.stages : (part + 1) * n.stages / parts;
    // TensorRT and trtexec time a state tensor of arbitrary values, which must stay in bounds.
    const int first_frame = *counter & 0x3fffffff;
    int frame = first_frame;
#pragma unroll 1
    for (int row = first_row; row < rows; ++row) {
      if (state(row) != own) continue;
      float* result = probabilities + (long long)row * n.phases;
      if (!starts) wait_for(incoming, row + 1);
      FusedStep step(n, weights, own, scratch);
      if (starts ? step.read_features(features + (long long)row * n.feature_size)
                 : step.read_probabilities(result)) {
        if (!starts) step.move_to(incoming->cursors);
        step.run_stages(frame, first_stage, end_stage, result);
        if (!ends && frame == first_frame && thread_index() == 0) outgoing->cursors = step.cursors();
        ++frame;
      } else {
        fill_with_nan(result, n.phases);
      }
      barrier();
      if (!ends && thread_index() == 0) store_release(&outgoing->rows_done, row + 1);
    }
    if (!starts && thread_index() == 0) incoming->rows_done = 0;
    if (ends && thread_index() == 0) *counter = frame;
  }

  KERNEL_INLINE float* state(long long row) const {
    return handles ? state_of(handles + 2 * row) : states + row * state_floats;
  }

  static KERNEL_INLINE void wait_for(const Handover* handover, int rows_done) {
    if (thread_index() == 0)
      while (load_acquire(&handover->rows_done) < rows_done) pause_thread();
    barrier();
  }
};

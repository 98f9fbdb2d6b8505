// One block per move.
#include "target_cuda.h"
#include "move_state.h"
#include "state_handle.h"

extern "C" __global__ void __launch_bounds__(THREADS)
    move_state_kernel(const Move* moves, const unsigned long long* handle, float* tensors,
                      int write) {
  if (float* state = state_of(handle))
    move_state(moves[blockIdx.x], blockIdx.x == 0, write, state, tensors);
}

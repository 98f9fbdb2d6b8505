// Runs a kernel as a block of threads: block KERNEL THREADS DROPPED_BARRIER_LINE FILE...
// Each file is one buffer, held in memory of exactly its size and written back afterwards.
#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>
#include <vector>

#include "target_threads.h"
#include "fused_step.h"
#include "move_state.h"

struct Buffer {
  void* data;
  long bytes;
  template <class T>
  operator T*() const { return static_cast<T*>(data); }
};
using Buffers = const std::vector<Buffer>&;

// The end of a launch. No kernel has a barrier on line -1.
void launch_ends() { barrier(-1); }

extern "C" void fused_step_baseline(const int*, const float*, float*, float*, const float*, float*);

void steps(Buffers b) {
  const Sizes* n = b[0];
  float *features = b[4], *probabilities = b[5];
  for (long t = 0; t < b[4].bytes / 4 / n->feature_size; ++t) {
    float *in = features + t * n->feature_size, *out = probabilities + t * n->phases;
#ifdef FROM_LIBRARY
    fused_step_baseline(b[0], b[1], b[2], b[3], in, out);
#else
    FusedStep(*n, b[1], b[2], b[3]).run(in, out);
#endif
    launch_ends();
  }
}

template <class T>
void scan(Buffers b) {
  const int* n = b[0];
  const ScanOperands<T> operands{b[1], b[2], b[3], b[4], b[5], b[6], b[7], b[8], b[9],
                                 n[1], n[2], n[3], n[4], n[5]};
  for (int sequence = 0; sequence < n[0]; ++sequence)
    for (int panel = 0; panel * PANEL < n[2]; ++panel) {
      scan_sequence(operands, sequence, panel, b[10]);
      launch_ends();
    }
}

// All moves run side by side, as the blocks of one launch may.
void moves(Buffers b, bool write) {
  const Move* table = b[0];
  for (unsigned long i = 0; i < b[0].bytes / sizeof(Move); ++i)
    move_state(table[i], i == 0, write, b[1], b[2]);
}

int main(int count, char** arguments) {
  const std::string kernel = arguments[1];
  block_threads = atoi(arguments[2]), dropped_barrier_line = atoi(arguments[3]);
  pthread_barrier_init(&block_barrier, nullptr, block_threads);
  std::vector<Buffer> buffers;
  for (int i = 4; i < count; ++i) {
    FILE* file = fopen(arguments[i], "rb");
    fseek(file, 0, SEEK_END);
    const long bytes = ftell(file);
    rewind(file);
    buffers.push_back({malloc(bytes), bytes});
    if (!fread(buffers.back().data, bytes, 1, file)) return 2;
    fclose(file);
  }
  std::vector<std::thread> threads;
  for (int i = 0; i < block_threads; ++i)
    threads.emplace_back([&, i] {
      own_index = i;
      if (kernel == "step") steps(buffers);
      else if (kernel == "scan32") scan<float>(buffers);
      else if (kernel == "scan16") scan<Half>(buffers);
      else moves(buffers, kernel == "write");
    });
  for (auto& thread : threads) thread.join();
  for (int i = 4; i < count; ++i) {
    FILE* file = fopen(arguments[i], "wb");
    fwrite(buffers[i - 4].data, buffers[i - 4].bytes, 1, file);
    fclose(file);
    free(buffers[i - 4].data);
  }
}

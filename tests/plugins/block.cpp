// Runs a kernel as blocks of threads: block KERNEL THREADS BLOCKS "DROPPED BARRIERS" FILE...
// Each file is one buffer, held in memory of exactly its size and written back afterwards.
// A macro named after a kernel source, such as SOURCE_training, says which kernels to compile.
#include <cstdio>
#include <cstdlib>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

#include "target_threads.h"
#include "move_state.h"
#include "step_rows.h"
#include "training.h"

struct Buffer {
  void* data;
  long bytes;
  template <class T>
  operator T*() const { return static_cast<T*>(data); }
};
using Buffers = std::vector<Buffer>;

#if defined(SOURCE_fused_step)
// sizes, weights, states, handles, features, probabilities, and each block's scratch. "rows" takes
// handles, which `prepare` makes from offsets into the states; "states" ignores them.
void prepare(Buffers& b) {
  unsigned long long* handles = b[3];
  for (long i = 0; i < b[3].bytes / 8; i += 2) {
    handles[i] += reinterpret_cast<unsigned long long>(b[2].data);
    handles[i + 1] ^= handles[i];
  }
}

void run(const std::string& kernel, const Buffers& b) {
  const Sizes* n = b[0];
  const int rows = b[3].bytes / 16;
  const unsigned long long* handles = b[3];
  const StepRows batch{kernel == "rows" ? handles : nullptr, b[2], b[4], b[5], rows,
                       int(b[2].bytes / 4 / rows)};
  for (int row = 0; row < rows; ++row) {
    batch.run(*n, b[1], row, own_block, b[6 + own_block]);
    block_ends();
  }
}

#else
void prepare(Buffers&) {}
#endif

#if defined(SOURCE_library)
extern "C" void fused_step_baseline(const int*, const float*, float*, float*, const float*, float*);

void run(const std::string&, const Buffers& b) {
  const Sizes* n = b[0];
  float *features = b[4], *probabilities = b[5];
  for (long t = 0; t < b[3].bytes / 16; ++t)
    fused_step_baseline(b[0], b[1], b[2], b[6], features + t * n->feature_size,
                        probabilities + t * n->phases);
}

#elif defined(SOURCE_selective_scan)
template <class T>
void scan(const Buffers& b) {
  const int* n = b[0];
  const ScanOperands<T> operands{b[1], b[2], b[3], b[4], b[5], b[6], b[7], b[8], b[9],
                                 n[1], n[2], n[3], n[4], n[5]};
  for (int sequence = 0; sequence < n[0]; ++sequence)
    for (int panel = 0; panel * PANEL < n[2]; ++panel) {
      scan_sequence(operands, sequence, panel, b[10]);
      block_ends();
    }
}

void run(const std::string& kernel, const Buffers& b) {
  if (kernel == "scan32") scan<float>(b);
  else scan<Half>(b);
}

#elif defined(SOURCE_move_state)
// All moves run side by side, as the blocks of one launch may.
void run(const std::string& kernel, const Buffers& b) {
  const Move* table = b[0];
  for (unsigned long i = 0; i < b[0].bytes / sizeof(Move); ++i)
    move_state(table[i], i == 0, kernel == "write", b[1], b[2]);
}

#elif defined(SOURCE_training)
// Every block has threads of its own, so that a float which two of them touch is a race.
void run(const std::string& kernel, const Buffers& b) {
  const int* n = b[0];
  const int panels = n[2] / PANEL, sequence = own_block / panels, panel = own_block % panels;
  const auto tensor = [&](unsigned i) { return i < b.size() ? (float*)b[i] : nullptr; };
  const TrainingScan scan{b[1], b[2], b[3], b[4], b[5], b[6], b[7], b[8],
                          tensor(9), tensor(10), tensor(11), tensor(12), tensor(13), tensor(14)};
  if (kernel == "forward") scan.forward_panel(sequence, panel, n[1], n[2], n[3]);
  else scan.backward_panel(sequence, panel, n[1], n[2], n[3]);
}
#endif

int main(int count, char** arguments) {
  block_threads = atoi(arguments[2]);
  const int blocks = atoi(arguments[3]);
  std::istringstream numbers(arguments[4]);
  for (int number; numbers >> number;) dropped_barriers.insert(number);
  Buffers buffers;
  for (int i = 5; i < count; ++i) {
    FILE* file = fopen(arguments[i], "rb");
    fseek(file, 0, SEEK_END);
    const long bytes = ftell(file);
    rewind(file);
    buffers.push_back({malloc(bytes), bytes});
    if (!fread(buffers.back().data, bytes, 1, file)) return 2;
    fclose(file);
  }
  prepare(buffers);
  std::vector<uint64_t> shuffles(blocks * block_threads);
  std::vector<std::thread> threads;
  for (int block = 0; block < blocks; ++block) {
    pthread_barrier_init(block_barriers + block, nullptr, block_threads);
    for (int i = 0; i < block_threads; ++i)
      threads.emplace_back([&, block, i] {
        own_block = block;
        own_index = i;
        run(arguments[1], buffers);
        shuffles[block * block_threads + i] = shuffles_by_phase;
      });
  }
  for (auto& thread : threads) thread.join();
  for (unsigned long i = 0; i < shuffles.size(); ++i)
    if (SHORT_CHAINS && shuffles[i] != shuffles[i / 32 * 32]) {
      fputs("the teams of a warp did not shuffle together", stderr);
      return 3;
    }
  for (int i = 5; i < count; ++i) {
    FILE* file = fopen(arguments[i], "wb");
    fwrite(buffers[i - 5].data, buffers[i - 5].bytes, 1, file);
    fclose(file);
    free(buffers[i - 5].data);
  }
}

// One of the kernels' source files, from its text to a launch. Failures are thrown.
#pragma once

#include <cuda.h>

#include <map>
#include <memory>
#include <string>
#include <vector>

namespace sprmamba {

class GpuProgram {
 public:
  // `source` is a name in kernels/tunings.json, and `sizes` is the value of the macro SIZES.
  GpuProgram(std::string source, std::vector<std::string> kernels, std::string sizes = "");

  // A line that says what the machine code was made from and for, and then the cubin. It is empty
  // until the program is compiled. An engine keeps it, so that loading one needs no compiler.
  std::string machine_code;

  // Makes `machine_code` right for this thread's GPU, if it is not.
  void compile();

  // Loads it onto that GPU, once. Its kernels may then use so much shared memory.
  void load(int shared_bytes);

  int tuning(const std::string& name) const;

  // These two only enqueue, so a CUDA graph can record them.
  template <class... Arguments>
  void launch(int kernel, unsigned blocks_x, unsigned blocks_y, unsigned shared_bytes,
              CUstream stream, Arguments... arguments) const {
    void* addresses[] = {&arguments...};
    launch_with(addresses, kernel, blocks_x, blocks_y, shared_bytes, stream);
  }
  void copy(void* to, const void* from, size_t bytes, CUstream stream) const;

 private:
  struct Module;

  void launch_with(void** arguments, int kernel, unsigned blocks_x, unsigned blocks_y,
                   unsigned shared_bytes, CUstream stream) const;
  const Module& module() const;

  std::string source_;
  std::vector<std::string> kernels_;
  std::string sizes_;
  std::shared_ptr<const Module> module_;
};

}  // namespace sprmamba

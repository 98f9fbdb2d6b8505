#include "gpu_program.h"

#include <dlfcn.h>

#include <mutex>
#include <stdexcept>
#include <utility>

#include "kernel_text.h"

namespace sprmamba {
namespace {

void* open_library(const std::string& name, const std::string& remedy) {
  void* library = dlopen(name.c_str(), RTLD_NOW);
  if (!library) throw std::runtime_error(name + " does not load; " + remedy);
  return library;
}

template <class Function>
Function* find_function(void* library, const std::string& name) {
  void* address = dlsym(library, name.c_str());
  if (!address) throw std::runtime_error("this version of CUDA has no " + name);
  return reinterpret_cast<Function*>(address);
}

void* driver() {
  static void* const library = open_library("libcuda.so.1", "install NVIDIA's driver");
  return library;
}

void check(int status, const std::string& call) {
  if (status) throw std::runtime_error(call + " failed with error " + std::to_string(status));
}

// cuda.h renames some functions by macros, which must be expanded before the name is quoted.
#define QUOTED(name) #name
#define DRIVER(name) find_function<decltype(name)>(driver(), QUOTED(name))
#define CALL_DRIVER(name, ...) check(DRIVER(name)(__VA_ARGS__), #name)

// NVRTC's functions all return a status. The arguments must have their exact types.
template <class... Arguments>
int nvrtc(const std::string& name, Arguments... arguments) {
  static void* const library =
      open_library("libnvrtc.so." + std::to_string(CUDA_VERSION / 1000),
                   "install CUDA's NVRTC, or add its folder to LD_LIBRARY_PATH");
  return find_function<int(Arguments...)>(library, name)(arguments...);
}

std::string nvrtc_output(const std::string& what, void* program) {
  size_t size = 0;
  check(nvrtc("nvrtcGet" + what + "Size", program, &size), "nvrtcGet" + what + "Size");
  std::string output(size, '\0');
  check(nvrtc("nvrtcGet" + what, program, output.data()), "nvrtcGet" + what);
  return output;
}

std::string compile_cubin(const std::string& file, const std::vector<std::string>& options) {
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const auto& [name, text] : SOURCES) {
    names.push_back(name.c_str());
    texts.push_back(text);
  }
  void* program = nullptr;
  check(nvrtc("nvrtcCreateProgram", &program, SOURCES.at(file), file.c_str(), int(names.size()),
              texts.data(), names.data()),
        "nvrtcCreateProgram");
  const std::shared_ptr<void> owner(program, [](void* own) { nvrtc("nvrtcDestroyProgram", &own); });

  std::vector<const char*> words;
  for (const std::string& option : options) words.push_back(option.c_str());
  if (nvrtc("nvrtcCompileProgram", program, int(words.size()), words.data())) {
    throw std::runtime_error("NVRTC cannot compile " + file + ": " +
                             nvrtc_output("ProgramLog", program));
  }
  return nvrtc_output("CUBIN", program);
}

std::string current_architecture() {
  CUdevice device = 0;
  int major = 0;
  int minor = 0;
  CALL_DRIVER(cuCtxGetDevice, &device);
  CALL_DRIVER(cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device);
  CALL_DRIVER(cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device);
  return "sm_" + std::to_string(major) + std::to_string(minor);
}

// As in CUDA's runtime, a thread that has chosen no GPU has the first.
CUcontext thread_context() {
  CUcontext context = nullptr;
  CALL_DRIVER(cuInit, 0);
  CALL_DRIVER(cuCtxGetCurrent, &context);
  if (!context) {
    CUdevice first = 0;
    CALL_DRIVER(cuDeviceGet, &first, 0);
    CALL_DRIVER(cuDevicePrimaryCtxRetain, &context, first);
  }
  return context;
}

// Makes a context current while it lives.
struct EnteredContext {
  explicit EnteredContext(CUcontext context) { CALL_DRIVER(cuCtxPushCurrent, context); }
  ~EnteredContext() { DRIVER(cuCtxPopCurrent)(nullptr); }
};

}  // namespace

struct GpuProgram::Module {
  explicit Module(const std::string& cubin) {
    CALL_DRIVER(cuCtxGetCurrent, &context);
    CALL_DRIVER(cuModuleLoadData, &handle, cubin.data());
  }

  ~Module() {
    if (DRIVER(cuCtxPushCurrent)(context)) return;  // the context has ended, and its modules too
    DRIVER(cuModuleUnload)(handle);
    DRIVER(cuCtxPopCurrent)(nullptr);
  }

  CUcontext context = nullptr;
  CUmodule handle = nullptr;
  std::vector<CUfunction> kernels;
};

GpuProgram::GpuProgram(std::string source, std::vector<std::string> kernels, std::string sizes)
    : source_(std::move(source)), kernels_(std::move(kernels)), sizes_(std::move(sizes)) {}

int GpuProgram::tuning(const std::string& name) const { return TUNINGS.at(source_).at(name); }

void GpuProgram::compile() {
  const EnteredContext entered(thread_context());
  std::vector<std::string> options = {"--gpu-architecture=" + current_architecture(), "--std=c++17",
                                      "--device-as-default-execution-space"};
  for (const auto& [name, value] : TUNINGS.at(source_)) {
    options.push_back("-D" + name + "=" + std::to_string(value));
  }
  if (!sizes_.empty()) options.push_back("-DSIZES=" + sizes_);

  std::string heading = source_ + " " + SOURCES_DIGEST;
  for (const std::string& option : options) heading += " " + option;
  heading += "\n";
  if (machine_code.compare(0, heading.size(), heading) == 0) return;

  // A graph has many plugins of one kind, and TensorRT makes several copies of each.
  static std::map<std::string, std::string> cubins;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (!cubins.count(heading)) cubins.emplace(heading, compile_cubin(source_ + ".cu", options));
  machine_code = heading + cubins.at(heading);
}

void GpuProgram::load(int shared_bytes) {
  if (module_) return;
  const EnteredContext entered(thread_context());
  compile();
  const auto module = std::make_shared<Module>(machine_code.substr(machine_code.find('\n') + 1));
  for (const std::string& name : kernels_) {
    CUfunction kernel = nullptr;
    CALL_DRIVER(cuModuleGetFunction, &kernel, module->handle, name.c_str());
    CALL_DRIVER(cuFuncSetAttribute, kernel, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                shared_bytes);
    module->kernels.push_back(kernel);
  }
  module_ = module;
}

const GpuProgram::Module& GpuProgram::module() const {
  if (!module_) throw std::logic_error("the kernel has not been loaded");
  return *module_;
}

void GpuProgram::launch_with(void** arguments, int kernel, unsigned blocks_x, unsigned blocks_y,
                             unsigned shared_bytes, CUstream stream) const {
  if (blocks_x == 0 || blocks_y == 0) return;
  const EnteredContext entered(module().context);
  CALL_DRIVER(cuLaunchKernel, module().kernels.at(kernel), blocks_x, blocks_y, 1,
              tuning("THREADS"), 1, 1, shared_bytes, stream, arguments, nullptr);
}

void GpuProgram::copy(void* to, const void* from, size_t bytes, CUstream stream) const {
  const EnteredContext entered(module().context);
  CALL_DRIVER(cuMemcpyDtoDAsync, reinterpret_cast<CUdeviceptr>(to),
              reinterpret_cast<CUdeviceptr>(from), bytes, stream);
}

}  // namespace sprmamba

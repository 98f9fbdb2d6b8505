// A simulated libcuda.so.1, for tests of our own buffers and ordering. It says nothing about CUDA.
//
// Device memory is host memory with checked bounds. A stream's work is put off until something
// waits for it. A module is a kernel source compiled for the host, as compiler.py makes it.
#include <cuda.h>
#include <dlfcn.h>
#include <elf.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "module.h"

using Work = std::function<void()>;

struct CUgraph_st {
  std::vector<Work> nodes;
};

struct CUstream_st {
  std::deque<Work> pending;
  size_t submitted = 0, started = 0;
  CUgraph capture = nullptr;
  std::thread::id capturer;
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  bool invalidated = false;
};

struct CUevent_st {
  CUstream stream = nullptr;
  size_t place = 0;
};

struct CUfunc_st {
  const SimulatedKernel* kernel;
  size_t most_shared_bytes = 48 << 10;
};

namespace {

#ifdef __SANITIZE_ADDRESS__
constexpr size_t MARGIN = 0;  // the sanitizer keeps its own
#else
constexpr size_t MARGIN = 1024;
#endif
constexpr char JUNK = -1;  // as a float, NaN
constexpr size_t MEMORY_BYTES = size_t(8) << 30;
const CUcontext PRIMARY = reinterpret_cast<CUcontext>(0x1000);

using Blocks = std::map<CUdeviceptr, size_t>;

// Never destroyed, since a program may still release things while it exits.
struct Machine {
  std::recursive_mutex lock;
  Blocks device, pinned;
  std::deque<CUstream_st> streams{1};  // the first is the default stream
  std::deque<CUfunc_st> functions;
  std::map<std::string, long long> counts;
  bool plugged = true, running = false;
  CUresult fault = CUDA_SUCCESS;  // as on a GPU, a fault in the work fails every later call
}& gpu = *new Machine;

thread_local std::vector<CUcontext> contexts;

#define ENTER                                                               \
  std::lock_guard guard(gpu.lock);                                          \
  if (contexts.empty() || !contexts.back()) return CUDA_ERROR_INVALID_CONTEXT; \
  if (gpu.fault) return gpu.fault
#define TRY(call) \
  if (CUresult status = (call)) return status

CUdeviceptr address_of(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }
char* bytes_at(CUdeviceptr address) { return reinterpret_cast<char*>(address); }

bool holds(const Blocks& blocks, CUdeviceptr address, size_t size) {
  auto block = blocks.upper_bound(address);
  if (block == blocks.begin()) return false;
  --block;
  return address + size <= block->first + block->second;
}

bool require(bool fine, const char* otherwise) {
  if (!fine) {
    std::fprintf(stderr, "simulated GPU: %s\n", otherwise);
    gpu.fault = CUDA_ERROR_ILLEGAL_ADDRESS;
  }
  return fine;
}

void check_margins() {
  static const std::string untouched(MARGIN, JUNK);
  for (auto [address, size] : gpu.device)
    require(!std::memcmp(bytes_at(address) - MARGIN, untouched.data(), MARGIN) &&
                !std::memcmp(bytes_at(address) + size, untouched.data(), MARGIN),
            "a write outside an allocation");
}

CUstream stream_of(CUstream handle) {
  return address_of(handle) <= address_of(CU_STREAM_PER_THREAD) ? &gpu.streams[0] : handle;
}

void run_up_to(CUstream stream, size_t place) {
  const bool was_running = gpu.running;
  gpu.running = true;
  while (stream->started < place) {
    Work work = std::move(stream->pending.front());
    stream->pending.pop_front();
    ++stream->started;
    if (!gpu.fault) work();
  }
  gpu.running = was_running;
}

void run_everything() {
  if (gpu.running) return;  // Python's collector may free memory from within a host function
  for (auto& stream : gpu.streams) run_up_to(&stream, stream.submitted);
}

CUresult submit(CUstream handle, Work work) {
  CUstream stream = stream_of(handle);
  if (stream->invalidated) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
  if (stream->capture) {
    stream->capture->nodes.push_back(std::move(work));
  } else {
    stream->pending.push_back(std::move(work));
    ++stream->submitted;
  }
  return CUDA_SUCCESS;
}

// An illegal call fails, and spoils the captures that forbid it.
CUresult refuse_captures(const std::function<bool(CUstream_st&)>& forbids) {
  CUresult status = CUDA_SUCCESS;
  for (auto& stream : gpu.streams)
    if (stream.capture && forbids(stream)) {
      stream.invalidated = true;
      status = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    }
  return status;
}

CUresult not_capturing(CUstream handle) {
  return refuse_captures([&](auto& stream) { return &stream == stream_of(handle); });
}

// For what CUDA calls potentially unsafe: allocating, freeing and waiting.
CUresult safe_now() {
  return refuse_captures([](auto& stream) {
    if (stream.mode == CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
      return stream.capturer == std::this_thread::get_id();
    return stream.mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
  });
}

CUresult allocate(Blocks& blocks, void** pointer, size_t size) {
  TRY(safe_now());
  if (!size) return CUDA_ERROR_INVALID_VALUE;
  void* block;
  if (size > MEMORY_BYTES || posix_memalign(&block, 256, size + 2 * MARGIN))
    return CUDA_ERROR_OUT_OF_MEMORY;
  std::memset(block, JUNK, size + 2 * MARGIN);
  *pointer = static_cast<char*>(block) + MARGIN;
  blocks[address_of(*pointer)] = size;
  gpu.counts["allocated_bytes"] += size;
  return CUDA_SUCCESS;
}

CUresult release(Blocks& blocks, CUdeviceptr address) {
  TRY(safe_now());
  run_everything();
  if (!blocks.erase(address)) return CUDA_ERROR_INVALID_VALUE;
  std::free(bytes_at(address) - MARGIN);
  return CUDA_SUCCESS;
}

// Rows of bytes, on the device or on the host.
struct Region {
  CUdeviceptr address;
  bool on_device;
  size_t pitch = 0;
};

CUresult copy(Region to, Region from, size_t width, size_t rows, CUstream stream) {
  const auto span = [=](Region region) { return (rows - 1) * region.pitch + width; };
  const auto known = [=](Region region) {
    return holds(region.on_device ? gpu.device : gpu.pinned, region.address, span(region));
  };
  if ((to.on_device && !known(to)) || (from.on_device && !known(from)))
    return CUDA_ERROR_INVALID_VALUE;
  // Pageable memory is read, or written, before the call returns. Pinned memory is not.
  const bool pageable_target = !known(to), pageable_source = !known(from);
  if (pageable_target || pageable_source) TRY(not_capturing(stream));
  std::string staged;
  if (pageable_source) staged.assign(bytes_at(from.address), span(from));
  TRY(submit(stream, [=] {
    if (!require((pageable_target || known(to)) && (pageable_source || known(from)),
                 "a copy of memory that has been freed"))
      return;
    const char* source = pageable_source ? staged.data() : bytes_at(from.address);
    for (size_t row = 0; row < rows; ++row)
      std::memmove(bytes_at(to.address) + row * to.pitch, source + row * from.pitch, width);
    if (to.on_device != from.on_device)
      gpu.counts[to.on_device ? "bytes_to_device" : "bytes_to_host"] += width * rows;
  }));
  return pageable_target ? cuStreamSynchronize(stream) : CUDA_SUCCESS;
}

}  // namespace

extern "C" {

// What a test may ask of the simulation.

// How many "launches", "blocks", "replays", "bytes_to_host", "bytes_to_device" or
// "allocated_bytes" there have been.
long long simulated_count(const char* name) {
  std::lock_guard guard(gpu.lock);
  return gpu.counts[name];
}

// For a host function that stands in for a kernel. False, and a fault, if it is not device memory.
bool simulated_access(CUdeviceptr address, size_t size) {
  std::lock_guard guard(gpu.lock);
  return require(holds(gpu.device, address, size), "an access outside device memory");
}

// Clears a fault. A library cannot be unloaded, so while unplugged it acts as if it were absent.
void simulated_plug(bool plugged) {
  std::lock_guard guard(gpu.lock);
  gpu.plugged = plugged;
  gpu.fault = CUDA_SUCCESS;
}

// The device and its context.

CUresult cuGetProcAddress(const char* name, void** function, int, cuuint64_t,
                          CUdriverProcAddressQueryResult* result) {
  static void* self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  *function = dlsym(self, (std::string(name) + "_v2").c_str());
  if (!*function) *function = dlsym(self, name);
  if (result)
    *result = *function ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  return CUDA_SUCCESS;
}

CUresult cuInit(unsigned) { return gpu.plugged ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE; }

// NVRTC asks for the driver's private functions, to use its cache.
CUresult cuGetExportTable(const void** table, const CUuuid*) {
  *table = nullptr;
  return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuDriverGetVersion(int* version) {
  *version = gpu.plugged ? CUDA_VERSION : 0;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  *device = 0;
  return ordinal ? CUDA_ERROR_INVALID_DEVICE : CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char* name, int length, CUdevice) {
  std::snprintf(name, length, "Simulated GPU");
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  switch (attribute) {  // those of a Jetson Orin
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = 8; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = 7; break;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = 8; break;
    default: return CUDA_ERROR_NOT_SUPPORTED;
  }
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) {
  *context = PRIMARY;
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  if (context != PRIMARY) return CUDA_ERROR_INVALID_CONTEXT;
  contexts.push_back(context);
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  if (contexts.empty()) return CUDA_ERROR_INVALID_CONTEXT;
  if (context) *context = contexts.back();
  contexts.pop_back();
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  *context = contexts.empty() ? nullptr : contexts.back();
  return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice* device) {
  ENTER;
  return cuDeviceGet(device, 0);
}

CUresult cuCtxSynchronize() {
  ENTER;
  TRY(refuse_captures([](auto&) { return true; }));
  run_everything();
  return gpu.fault;
}

// Memory.

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  ENTER;
  *free = *total = MEMORY_BYTES;
  for (auto block : gpu.device) *free -= block.second;
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t size) {
  ENTER;
  return allocate(gpu.device, reinterpret_cast<void**>(address), size);
}

CUresult cuMemHostAlloc(void** pointer, size_t size, unsigned) {
  ENTER;
  return allocate(gpu.pinned, pointer, size);
}

CUresult cuMemFree(CUdeviceptr address) {
  ENTER;
  return release(gpu.device, address);
}

CUresult cuMemFreeHost(void* pointer) {
  ENTER;
  return release(gpu.pinned, address_of(pointer));
}

CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, size_t size, CUstream stream) {
  ENTER;
  if (!holds(gpu.device, address, size)) return CUDA_ERROR_INVALID_VALUE;
  return submit(stream, [=] {
    if (simulated_access(address, size)) std::memset(bytes_at(address), value, size);
  });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t size, CUstream stream) {
  ENTER;
  return copy({to, true}, {address_of(from), false}, size, 1, stream);
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t size, CUstream stream) {
  ENTER;
  return copy({address_of(to), false}, {from, true}, size, 1, stream);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  ENTER;
  return copy({to, true}, {from, true}, size, 1, stream);
}

CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  ENTER;
  if (attribute != CU_POINTER_ATTRIBUTE_DEVICE_POINTER) return CUDA_ERROR_NOT_SUPPORTED;
  if (!holds(gpu.device, address, 1)) return CUDA_ERROR_INVALID_VALUE;
  *static_cast<CUdeviceptr*>(value) = address;
  return CUDA_SUCCESS;
}

// These two wait for the default stream alone, as they do for streams that are non-blocking.
CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t size) {
  TRY(cuMemcpyHtoDAsync(to, from, size, nullptr));
  return cuStreamSynchronize(nullptr);
}

CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t size) {
  TRY(cuMemcpyDtoHAsync(to, from, size, nullptr));
  return cuStreamSynchronize(nullptr);
}

// Streams and events.

CUresult cuStreamCreate(CUstream* stream, unsigned) {
  ENTER;
  *stream = &gpu.streams.emplace_back();
  return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) {
  ENTER;
  if (!gpu.running) run_up_to(stream, stream->submitted);
  return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
  ENTER;
  TRY(not_capturing(stream));
  TRY(safe_now());
  run_up_to(stream_of(stream), stream_of(stream)->submitted);
  return gpu.fault;
}

CUresult cuEventCreate(CUevent* event, unsigned) {
  ENTER;
  *event = new CUevent_st;
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
  delete event;
  return CUDA_SUCCESS;
}

// Events that join other streams to a capture are not simulated, so none may touch one.
CUresult cuEventRecord(CUevent event, CUstream stream) {
  ENTER;
  TRY(not_capturing(stream));
  *event = {stream_of(stream), stream_of(stream)->submitted};
  return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
  ENTER;
  TRY(not_capturing(stream));
  return submit(stream, [recorded = *event] {
    if (recorded.stream) run_up_to(recorded.stream, recorded.place);
  });
}

// Graphs.

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  ENTER;
  if (stream_of(stream) != stream) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  if (stream->capture) return CUDA_ERROR_ILLEGAL_STATE;
  stream->capture = new CUgraph_st;
  stream->capturer = std::this_thread::get_id();
  stream->mode = mode;
  return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  ENTER;
  if (!stream->capture) return CUDA_ERROR_ILLEGAL_STATE;
  *graph = std::exchange(stream->capture, nullptr);
  if (!std::exchange(stream->invalidated, false)) return CUDA_SUCCESS;
  delete std::exchange(*graph, nullptr);
  return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

CUresult cuGraphInstantiate(CUgraphExec* executable, CUgraph graph, unsigned long long) {
  ENTER;
  *executable = reinterpret_cast<CUgraphExec>(new CUgraph_st(*graph));
  return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
  delete graph;
  return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return cuGraphDestroy(reinterpret_cast<CUgraph>(executable));
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  ENTER;
  TRY(not_capturing(stream));
  ++gpu.counts["replays"];
  for (const Work& node : reinterpret_cast<CUgraph>(executable)->nodes) submit(stream, node);
  return CUDA_SUCCESS;
}

// Kernels.

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  ENTER;
  TRY(safe_now());
  Elf64_Ehdr header;
  std::memcpy(&header, image, sizeof header);
  if (std::memcmp(header.e_ident, ELFMAG, SELFMAG) || header.e_type != ET_DYN)
    return CUDA_ERROR_INVALID_IMAGE;
  const ssize_t size = header.e_shoff + header.e_shnum * header.e_shentsize;
  const int file = memfd_create("module", MFD_CLOEXEC);  // left open, so that its name is unique
  if (write(file, image, size) != size) return CUDA_ERROR_OUT_OF_MEMORY;
  const std::string path = "/proc/self/fd/" + std::to_string(file);
  *module = static_cast<CUmodule>(dlopen(path.c_str(), RTLD_NOW));
  return *module ? CUDA_SUCCESS : CUDA_ERROR_INVALID_IMAGE;
}

CUresult cuModuleUnload(CUmodule module) {
  ENTER;
  run_everything();
  return dlclose(module) ? CUDA_ERROR_INVALID_HANDLE : CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  ENTER;
  void* kernel = dlsym(module, ("simulated_" + std::string(name)).c_str());
  if (!kernel) return CUDA_ERROR_NOT_FOUND;
  *function = &gpu.functions.emplace_back(CUfunc_st{static_cast<SimulatedKernel*>(kernel)});
  return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  ENTER;
  if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) return CUDA_SUCCESS;
  if (size_t(value) > MOST_SHARED_BYTES) return CUDA_ERROR_INVALID_VALUE;
  function->most_shared_bytes = value;
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned x, unsigned y, unsigned z, unsigned threads,
                        unsigned threads_y, unsigned threads_z, unsigned shared_bytes,
                        CUstream stream, void** arguments, void**) {
  ENTER;
  const SimulatedKernel* kernel = function->kernel;
  if (!x || !y || !z || y > 65535 || z > 65535 || shared_bytes > function->most_shared_bytes ||
      threads * threads_y * threads_z != kernel->threads)
    return CUDA_ERROR_INVALID_VALUE;
  std::vector<uint64_t> words(kernel->parameters);
  for (size_t i = 0; i < words.size(); ++i) std::memcpy(&words[i], arguments[i], kernel->sizes[i]);
  return submit(stream, [=] {
    for (size_t i = 0; i < words.size(); ++i)
      if (kernel->is_pointer[i] && words[i] && !simulated_access(words[i], 1)) return;
    ++gpu.counts["launches"];
    gpu.counts["blocks"] += x * y * z;
    require(kernel->run({x, y, z}, shared_bytes, words.data()), "a write outside shared memory");
    check_margins();
  });
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void* data) {
  ENTER;
  return submit(stream, [=] { function(data); });
}

}  // extern "C"

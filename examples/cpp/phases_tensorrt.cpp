// The phases of one case on TensorRT, from raw frames on the standard input, one a second.
//   phases_tensorrt ENGINE FOLDER/labels.txt [libsprmamba_plugins.so] < FOLDER/test/frames.bin
// ENGINE is what trtexec builds from model.onnx or, with the library, from model_fused.onnx.

#include <NvInferRuntime.h>
#include <cuda_runtime_api.h>

#include <memory>
#include <utility>

#include "host.h"

namespace {

class Logger : public nvinfer1::ILogger {
  void log(Severity severity, const char* message) noexcept override {
    if (severity <= Severity::kWARNING) std::fprintf(stderr, "TensorRT: %s\n", message);
  }
};

void check(bool succeeded, const std::string& failure) {
  if (!succeeded) throw std::runtime_error(failure);
}

void check(cudaError_t status) { check(status == cudaSuccess, cudaGetErrorString(status)); }

size_t element_count(const nvinfer1::ICudaEngine& engine, const std::string& name) {
  const nvinfer1::Dims shape = engine.getTensorShape(name.c_str());
  check(shape.nbDims > 0, "the engine has no tensor named " + name);
  size_t count = 1;
  for (int axis = 0; axis < shape.nbDims; ++axis) count *= shape.d[axis];
  return count;
}

using DeviceMemory = std::unique_ptr<void, decltype(&cudaFree)>;

DeviceMemory device_zeros(size_t bytes, cudaStream_t stream) {
  void* address = nullptr;
  check(cudaMalloc(&address, bytes));
  DeviceMemory memory(address, cudaFree);
  check(cudaMemsetAsync(address, 0, bytes, stream));
  return memory;
}

void run(const std::string& engine_path, const std::string& labels_path, const char* library) {
  const std::vector<char> plan = read_values<char>(engine_path);
  cudaStream_t stream = nullptr;
  check(cudaStreamCreate(&stream));

  static Logger logger;
  const std::unique_ptr<nvinfer1::IRuntime> runtime(nvinfer1::createInferRuntime(logger));
  check(runtime != nullptr, "TensorRT does not start");
  if (library) {
    check(runtime->getPluginRegistry().loadLibrary(library) != nullptr, "cannot load the plugins");
  }
  const std::unique_ptr<nvinfer1::ICudaEngine> engine(
      runtime->deserializeCudaEngine(plan.data(), plan.size()));
  check(engine != nullptr, "cannot load " + engine_path);
  const std::unique_ptr<nvinfer1::IExecutionContext> context(engine->createExecutionContext());
  check(context != nullptr, "cannot make an execution context");

  std::vector<uint8_t> frame(element_count(*engine, "frame"));
  std::vector<float> probabilities(element_count(*engine, "probabilities"));
  const auto labels = read_labels(labels_path, probabilities.size());
  const size_t result_bytes = probabilities.size() * sizeof(float);
  const size_t state_bytes = element_count(*engine, "state") * sizeof(float);

  const DeviceMemory device_frame = device_zeros(frame.size(), stream);
  const DeviceMemory device_result = device_zeros(result_bytes, stream);
  // Zero the state again for each new case. The plugin updates it in place; the plain graph needs
  // a second one, and the two take turns.
  const DeviceMemory first_state = device_zeros(state_bytes, stream);
  const DeviceMemory second_state =
      library ? DeviceMemory(nullptr, cudaFree) : device_zeros(state_bytes, stream);
  void* state = first_state.get();
  void* new_state = library ? state : second_state.get();

  const auto bind = [&](const std::string& name, void* address) {
    check(context->setTensorAddress(name.c_str(), address), "cannot bind " + name);
  };
  bind("frame", device_frame.get());  // a frame that is already on the GPU can be bound as it is
  bind("probabilities", device_result.get());

  for (int second = 0; read_frame(frame); ++second) {
    bind("state", state);
    bind("new_state", new_state);
    check(cudaMemcpyAsync(device_frame.get(), frame.data(), frame.size(), cudaMemcpyHostToDevice,
                          stream));
    check(context->enqueueV3(stream), "the engine did not run");
    check(cudaMemcpyAsync(probabilities.data(), device_result.get(), result_bytes,
                          cudaMemcpyDeviceToHost, stream));
    check(cudaStreamSynchronize(stream));
    std::swap(state, new_state);
    print_row(second, labels, probabilities);
  }
  check(cudaStreamDestroy(stream));
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3 && argc != 4) {
    std::fprintf(stderr, "Usage: %s ENGINE LABELS [PLUGIN_LIBRARY] < FRAMES\n", argv[0]);
    return 2;
  }
  try {
    run(argv[1], argv[2], argc == 4 ? argv[3] : nullptr);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "Error: %s\n", error.what());
    return 1;
  }
}

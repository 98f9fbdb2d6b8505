// The phases of one case on ONNX Runtime, from raw frames on the standard input, one a second.
//   phases_onnxruntime FOLDER < FOLDER/test/frames.bin
// FOLDER is what `sprm-export standalone` wrote.

#include <onnxruntime_cxx_api.h>

#include <cstdlib>
#include <utility>

#include "host.h"

namespace {

// Values of our own, and ONNX Runtime's view of them.
template <typename T>
struct Tensor {
  explicit Tensor(const Ort::TypeInfo& type) {
    const auto info = type.GetTensorTypeAndShapeInfo();
    const std::vector<int64_t> shape = info.GetShape();
    const auto memory = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeCPU);
    values.resize(info.GetElementCount());
    view = Ort::Value::CreateTensor(memory, values.data(), values.size(), shape.data(),
                                    shape.size());
  }

  std::vector<T> values;  // zeros at first
  Ort::Value view{nullptr};
};

// One case. Several can share a session; a new case is a new object.
class Case {
 public:
  explicit Case(Ort::Session& session)
      : session_(session),
        frame_(session.GetInputTypeInfo(0)),
        state_(session.GetInputTypeInfo(1)),
        probabilities_(session.GetOutputTypeInfo(0)),
        new_state_(session.GetOutputTypeInfo(1)) {}

  std::vector<uint8_t>& frame() { return frame_.values; }
  const std::vector<float>& probabilities() const { return probabilities_.values; }

  // From `frame` to `probabilities`.
  void step() {
    Ort::IoBinding binding(session_);
    binding.BindInput("frame", frame_.view);
    binding.BindInput("state", state_.view);
    binding.BindOutput("probabilities", probabilities_.view);
    binding.BindOutput("new_state", new_state_.view);
    session_.Run(Ort::RunOptions(), binding);
    std::swap(state_, new_state_);
  }

 private:
  Ort::Session& session_;
  Tensor<uint8_t> frame_;
  Tensor<float> state_;
  Tensor<float> probabilities_;
  Tensor<float> new_state_;
};

void run(const std::string& folder) {
  setenv("ORT_DISABLE_TELEMETRY", "1", 1);  // recent versions send it unless told not to
  Ort::Env environment(ORT_LOGGING_LEVEL_WARNING);
  environment.DisableTelemetryEvents();

  Ort::SessionOptions options;
  // Without this, INT8 from a bundle of format 1 overflows on x86 processors that lack VNNI.
  options.AddConfigEntry("session.x64quantprecision", "1");
  Ort::Session session(environment, (folder + "/model.onnx").c_str(), options);

  Case current(session);
  const auto labels = read_labels(folder + "/labels.txt", current.probabilities().size());
  for (int second = 0; read_frame(current.frame()); ++second) {
    current.step();
    print_row(second, labels, current.probabilities());
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::fprintf(stderr, "Usage: %s FOLDER < FRAMES\n", argv[0]);
    return 2;
  }
  try {
    run(argv[1]);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "Error: %s\n", error.what());
    return 1;
  }
}

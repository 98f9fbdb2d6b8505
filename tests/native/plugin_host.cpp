// Takes a plugin of the native library through its life, with the calls that TensorRT makes.
//   plugin_host LIBRARY PLUGIN build
//   plugin_host LIBRARY PLUGIN run STEPS STATE_INPUT in_place|copied
// It works on the files of the current folder. Both commands read the plugin's fields from
// fields/, and a line for each input from inputs.txt: its DataType, its rank and its sides.
// "build" writes outputs.txt likewise, and what an engine would keep to fields/.
// "run" reads input0 and so on, the first of which has a tensor for each step. It writes output0
// for each step and output1 after the last. Between steps, output 1 becomes input STATE_INPUT.
#include <NvInferRuntime.h>
#include <cuda.h>
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <deque>
#include <filesystem>
#include <fstream>
#include <map>
#include <memory>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

using namespace nvinfer1;
using Plugin = std::unique_ptr<IPluginV3>;
using Tensors = std::vector<PluginTensorDesc>;

// Leaves by _Exit, so that a refusal is not also reported as a leak.
#define EXPECT(condition)                             \
  if (!(condition)) {                                 \
    std::fprintf(stderr, "failed: %s\n", #condition); \
    std::_Exit(3);                                    \
  }
#define SUCCEEDS(call) EXPECT((call) == 0)

struct Logger : ILogger, ILoggerFinder {
  ILogger* findLogger() override { return this; }
  void log(Severity, const char* message) noexcept override {
    std::fprintf(stderr, "logged: %s\n", message);
  }
};

// Every dimension is a constant here.
struct Dimension : IDimensionExpr, apiv::VDimensionExpr {
  explicit Dimension(int64_t value) : value(value) { mImpl = this; }
  bool isConstant() const override { return true; }
  bool isSizeTensor() const override { return false; }
  int64_t getConstantValue() const override { return value; }
  int64_t value;
};

struct Expressions : IExprBuilder, apiv::VExprBuilder {
  using Expression = const IDimensionExpr;
  Expressions() { mImpl = this; }
  Expression* constant(int64_t value) override { return &made.emplace_back(value); }
  Expression* operation(DimensionOperation, Expression&, Expression&) override { return nullptr; }
  Expression* declareSizeTensor(int32_t, Expression&, Expression&) override { return nullptr; }
  std::deque<Dimension> made;
};

std::string read_file(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  EXPECT(file);
  return (std::ostringstream() << file.rdbuf()).str();
}

Tensors read_tensors(const std::string& path) {
  std::ifstream file(path);
  Tensors tensors;
  for (int type; file >> type;) {
    PluginTensorDesc tensor{{}, DataType(type), TensorFormat::kLINEAR, 1};
    file >> tensor.dims.nbDims;
    for (int axis = 0; axis < tensor.dims.nbDims; ++axis) file >> tensor.dims.d[axis];
    tensors.push_back(tensor);
  }
  return tensors;
}

size_t bytes_of(const PluginTensorDesc& tensor) {
  size_t bytes = tensor.type == DataType::kHALF ? 2 : tensor.type == DataType::kINT64 ? 8 : 4;
  for (int axis = 0; axis < tensor.dims.nbDims; ++axis) bytes *= tensor.dims.d[axis];
  return bytes;
}

template <class Interface>
Interface& capability(const Plugin& plugin, PluginCapabilityType type) {
  return *static_cast<Interface*>(plugin->getCapabilityInterface(type));
}

IPluginV3OneRuntime& runtime_of(const Plugin& plugin) {
  return capability<IPluginV3OneRuntime>(plugin, PluginCapabilityType::kRUNTIME);
}

// The fields, and the plugin that was cloned, are freed before the result is used.
Plugin create(IPluginCreatorV3One& creator, TensorRTPhase phase) {
  std::map<std::string, std::string> files;
  for (const auto& file : std::filesystem::directory_iterator("fields")) {
    files[file.path().filename()] = read_file(file.path());
  }
  std::vector<PluginField> fields;
  for (const auto& [name, bytes] : files) {
    if (bytes.size() == 4) {
      fields.emplace_back(name.c_str(), bytes.data(), PluginFieldType::kINT32, 1);
    } else {
      fields.emplace_back(name.c_str(), bytes.data(), PluginFieldType::kCHAR, bytes.size());
    }
  }
  const PluginFieldCollection collection{int32_t(fields.size()), fields.data()};
  const Plugin plugin(creator.createPlugin("layer", &collection, phase));
  EXPECT(plugin);
  const auto& core = capability<IPluginV3OneCore>(plugin, PluginCapabilityType::kCORE);
  EXPECT(std::string(core.getPluginName()) == creator.getPluginName());
  EXPECT(std::string(core.getPluginVersion()) == creator.getPluginVersion());
  EXPECT(std::string(core.getPluginNamespace()) == creator.getPluginNamespace());
  return Plugin(plugin->clone());
}

Tensors infer_outputs(IPluginV3OneBuild& builder, const Tensors& inputs) {
  Expressions expressions;
  std::vector<DataType> types;
  std::vector<DimsExprs> shapes;
  for (const PluginTensorDesc& input : inputs) {
    types.push_back(input.type);
    shapes.push_back({input.dims.nbDims, {}});
    for (int axis = 0; axis < input.dims.nbDims; ++axis) {
      shapes.back().d[axis] = expressions.constant(input.dims.d[axis]);
    }
  }
  const int count = builder.getNbOutputs();
  std::vector<DataType> new_types(count);
  std::vector<DimsExprs> new_shapes(count);
  SUCCEEDS(builder.getOutputDataTypes(new_types.data(), count, types.data(), types.size()));
  SUCCEEDS(builder.getOutputShapes(shapes.data(), shapes.size(), nullptr, 0, new_shapes.data(),
                                   count, expressions));
  Tensors outputs;
  for (int i = 0; i < count; ++i) {
    outputs.push_back({{new_shapes[i].nbDims, {}}, new_types[i], TensorFormat::kLINEAR, 1});
    for (int axis = 0; axis < new_shapes[i].nbDims; ++axis) {
      outputs[i].dims.d[axis] = new_shapes[i].d[axis]->getConstantValue();
    }
  }
  return outputs;
}

void build(IPluginCreatorV3One& creator) {
  const Plugin plugin = create(creator, TensorRTPhase::kBUILD);
  auto& builder = capability<IPluginV3OneBuild>(plugin, PluginCapabilityType::kBUILD);
  const Tensors inputs = read_tensors("inputs.txt");
  const Tensors outputs = infer_outputs(builder, inputs);
  const int in = inputs.size();
  const int out = outputs.size();

  std::vector<DynamicPluginTensorDesc> all;
  for (const Tensors& side : {inputs, outputs}) {
    for (const PluginTensorDesc& own : side) all.push_back({own, own.dims, own.dims, own.dims});
  }
  for (int i = 0; i < in + out; ++i) {
    EXPECT(builder.supportsFormatCombination(i, all.data(), in, out));
    auto other_type = all;
    other_type[i].desc.type = DataType::kINT8;
    EXPECT(!builder.supportsFormatCombination(i, other_type.data(), in, out));
    auto other_format = all;
    other_format[i].desc.format = TensorFormat::kCHW32;
    EXPECT(!builder.supportsFormatCombination(i, other_format.data(), in, out));
  }
  SUCCEEDS(builder.configurePlugin(all.data(), in, all.data() + in, out));
  EXPECT(builder.getWorkspaceSize(all.data(), in, all.data() + in, out) == 0);

  std::ofstream text("outputs.txt");
  for (const PluginTensorDesc& output : outputs) {
    text << int(output.type) << " " << output.dims.nbDims;
    for (int axis = 0; axis < output.dims.nbDims; ++axis) text << " " << output.dims.d[axis];
    text << "\n";
  }
  const PluginFieldCollection* kept = runtime_of(plugin).getFieldsToSerialize();
  std::filesystem::remove_all("fields");
  std::filesystem::create_directory("fields");
  for (const PluginField* field = kept->fields; field != kept->fields + kept->nbFields; ++field) {
    const int bytes = field->length * (field->type == PluginFieldType::kINT32 ? 4 : 1);
    std::ofstream(std::string("fields/") + field->name, std::ios::binary)
        .write(static_cast<const char*>(field->data), bytes);
  }
}

void* allocate(size_t bytes) {
  CUdeviceptr address = 0;
  SUCCEEDS(cuMemAlloc(&address, bytes));
  return reinterpret_cast<void*>(address);
}

void upload(void* to, const void* from, size_t bytes) {
  SUCCEEDS(cuMemcpyHtoD(reinterpret_cast<CUdeviceptr>(to), from, bytes));
  SUCCEEDS(cuCtxSynchronize());
}

void download(std::ostream& file, const void* from, size_t bytes) {
  std::string values(bytes, '\0');
  SUCCEEDS(cuMemcpyDtoH(values.data(), reinterpret_cast<CUdeviceptr>(from), bytes));
  file << values;
}

// Each pair of words is a state's size in bytes and the seal. It becomes a zeroed state's handle.
void make_handles(std::string& pairs) {
  auto* words = reinterpret_cast<uint64_t*>(pairs.data());
  for (size_t i = 0; i < pairs.size() / 8; i += 2) {
    const std::string zeros(words[i], '\0');
    void* state = allocate(zeros.size());
    upload(state, zeros.data(), zeros.size());
    words[i] = reinterpret_cast<uint64_t>(state);
    words[i + 1] ^= words[i];
  }
}

// Such a thread has no CUDA context.
template <class Work>
void on_new_thread(Work work) {
  std::thread(work).join();
}

template <class Work>
void record_and_replay(CUstream stream, Work work) {
  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
  SUCCEEDS(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  work();
  SUCCEEDS(cuStreamEndCapture(stream, &graph));
  SUCCEEDS(cuGraphInstantiate(&executable, graph, 0));
  SUCCEEDS(cuGraphLaunch(executable, stream));
  SUCCEEDS(cuStreamSynchronize(stream));
  SUCCEEDS(cuGraphExecDestroy(executable));
  SUCCEEDS(cuGraphDestroy(graph));
}

void run(IPluginCreatorV3One& creator, int steps, int state_input, bool in_place) {
  Plugin restored = create(creator, TensorRTPhase::kRUNTIME);
  Plugin plugin;
  on_new_thread([&] { plugin.reset(runtime_of(restored).attachToContext(nullptr)); });
  EXPECT(plugin);
  restored.reset();
  IPluginV3OneRuntime& runtime = runtime_of(plugin);
  const Tensors in = read_tensors("inputs.txt");
  const Tensors out = read_tensors("outputs.txt");

  std::vector<void*> inputs;
  std::vector<void*> outputs;
  for (const PluginTensorDesc& tensor : in) {
    std::string values = read_file("input" + std::to_string(inputs.size()));
    if (tensor.type == DataType::kINT64) make_handles(values);
    inputs.push_back(allocate(bytes_of(tensor)));
    upload(inputs.back(), values.data(), bytes_of(tensor));
  }
  for (const PluginTensorDesc& tensor : out) outputs.push_back(allocate(bytes_of(tensor)));
  const bool has_state = out.size() > 1;
  if (has_state && in_place) outputs[1] = inputs[state_input];

  CUstream stream = nullptr;
  SUCCEEDS(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  const auto enqueue = [&] {
    SUCCEEDS(runtime.setTactic(0));
    SUCCEEDS(runtime.onShapeChange(in.data(), in.size(), out.data(), out.size()));
    SUCCEEDS(runtime.enqueue(in.data(), out.data(), inputs.data(), outputs.data(), nullptr,
                             stream));
  };
  const std::string first_inputs = read_file("input0");
  std::ofstream first_outputs("output0", std::ios::binary);
  for (int step = 0; step < steps; ++step) {
    upload(inputs[0], first_inputs.data() + step * bytes_of(in[0]), bytes_of(in[0]));
    if (step % 2 == 0) {
      on_new_thread(enqueue);
      SUCCEEDS(cuStreamSynchronize(stream));
    } else {
      record_and_replay(stream, enqueue);
    }
    download(first_outputs, outputs[0], bytes_of(out[0]));
    if (has_state) std::swap(inputs[state_input], outputs[1]);
  }
  if (has_state) {
    std::ofstream file("output1", std::ios::binary);
    download(file, inputs[state_input], bytes_of(out[1]));
  }
}

int main(int, char** arguments) {
  CUcontext context = nullptr;
  SUCCEEDS(cuInit(0));
  SUCCEEDS(cuDevicePrimaryCtxRetain(&context, 0));
  SUCCEEDS(cuCtxPushCurrent(context));

  void* library = dlopen(arguments[1], RTLD_NOW);
  EXPECT(library);
  static Logger logger;
  reinterpret_cast<void (*)(ILoggerFinder*)>(dlsym(library, "setLoggerFinder"))(&logger);
  int32_t count = 0;
  using GetCreators = IPluginCreatorV3One* const*(int32_t&);
  const auto creators = reinterpret_cast<GetCreators*>(dlsym(library, "getCreators"))(count);
  std::map<std::string, IPluginCreatorV3One*> by_name;
  for (int i = 0; i < count; ++i) by_name[creators[i]->getPluginName()] = creators[i];

  IPluginCreatorV3One& creator = *by_name.at(arguments[2]);
  if (std::string(arguments[3]) == "build") {
    build(creator);
  } else {
    run(creator, std::atoi(arguments[4]), std::atoi(arguments[5]),
        std::string(arguments[6]) == "in_place");
  }
}

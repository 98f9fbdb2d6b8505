// TensorRT's plugin interfaces around the operations, and the library's two entry points.

#include <NvInferRuntime.h>

#include <atomic>
#include <cstdio>
#include <cstring>
#include <memory>

#include "operations.h"

static_assert(NV_TENSORRT_MAJOR * 100 + NV_TENSORRT_MINOR >= 1003,
              "It needs TensorRT 10.3 or later");

namespace sprmamba {
namespace {

using namespace nvinfer1;

constexpr const char* NAMESPACE = "sprmamba";
constexpr const char* VERSION = "1";
constexpr const char* MACHINE_CODE = "machine_code";  // a field that only engines have

std::atomic<ILoggerFinder*> logger_finder;

void log(ILogger::Severity severity, const std::string& message) {
  ILoggerFinder* finder = logger_finder;
  ILogger* logger = finder ? finder->findLogger() : nullptr;
  if (logger) {
    logger->log(severity, message.c_str());
  } else {
    std::fprintf(stderr, "%s\n", message.c_str());
  }
}

// No exception may reach TensorRT. This logs one, and returns 0 only if there was none.
template <class Work>
int32_t status_of(const std::string& plugin, Work work) noexcept {
  try {
    work();
    return 0;
  } catch (const std::exception& error) {
    log(ILogger::Severity::kERROR, plugin + ": " + error.what());
    return 1;
  }
}

template <class Operation>
class Plugin final : public IPluginV3,
                     public IPluginV3OneCore,
                     public IPluginV3OneBuild,
                     public IPluginV3OneRuntime {
 public:
  Plugin(const FieldValues& values, const Operation& operation)
      : values_(values), operation_(operation) {}

  IPluginCapability* getCapabilityInterface(PluginCapabilityType type) noexcept override {
    if (type == PluginCapabilityType::kBUILD) return static_cast<IPluginV3OneBuild*>(this);
    if (type == PluginCapabilityType::kRUNTIME) return static_cast<IPluginV3OneRuntime*>(this);
    return static_cast<IPluginV3OneCore*>(this);
  }

  Plugin* clone() noexcept override { return new Plugin(values_, operation_); }

  const char* getPluginName() const noexcept override { return Operation::NAME; }
  const char* getPluginVersion() const noexcept override { return VERSION; }
  const char* getPluginNamespace() const noexcept override { return NAMESPACE; }

  // Building.

  int32_t getNbOutputs() const noexcept override { return operation_.outputs(); }

  int32_t getOutputDataTypes(DataType* outputs, int32_t output_count, const DataType* inputs,
                             int32_t input_count) const noexcept override {
    return status_of(Operation::NAME, [&] {
      check_input_count(input_count);
      const std::vector<DataType> types = operation_.types(inputs[0]);
      for (int i = 0; i < output_count; ++i) outputs[i] = types.at(input_count + i);
    });
  }

  int32_t getOutputShapes(const DimsExprs* inputs, int32_t input_count, const DimsExprs*, int32_t,
                          DimsExprs* outputs, int32_t output_count,
                          IExprBuilder& builder) noexcept override {
    return status_of(Operation::NAME, [&] {
      check_input_count(input_count);
      for (int i = 0; i < input_count; ++i) check_rank(i, inputs[i].nbDims);
      for (int i = 0; i < output_count; ++i) {
        outputs[i] = operation_.output_shape(i, inputs, builder);
      }
    });
  }

  // Only the tensors up to `position` are settled yet.
  bool supportsFormatCombination(int32_t position, const DynamicPluginTensorDesc* tensors, int32_t,
                                 int32_t) noexcept override {
    const std::vector<DataType> types = operation_.types(tensors[0].desc.type);
    const PluginTensorDesc& own = tensors[position].desc;
    return size_t(position) < types.size() && own.type == types[position] &&
           own.format == TensorFormat::kLINEAR;
  }

  // The kernel is compiled now, so that the engine holds it. Failing that, the engine still works
  // wherever the kernel can be compiled on loading.
  int32_t configurePlugin(const DynamicPluginTensorDesc*, int32_t, const DynamicPluginTensorDesc*,
                          int32_t) noexcept override {
    try {
      operation_.program.compile();
    } catch (const std::exception& error) {
      log(ILogger::Severity::kWARNING,
          std::string(Operation::NAME) + " will be compiled on loading, since " + error.what());
    }
    return 0;
  }

  const PluginFieldCollection* getFieldsToSerialize() noexcept override {
    fields_.clear();
    for (const char* name : Operation::FIELD_NAMES) {
      fields_.emplace_back(name, &values_.at(name), PluginFieldType::kINT32, 1);
    }
    if (const std::string& code = operation_.program.machine_code; !code.empty()) {
      fields_.emplace_back(MACHINE_CODE, code.data(), PluginFieldType::kCHAR, code.size());
    }
    collection_ = {int32_t(fields_.size()), fields_.data()};
    return &collection_;
  }

  // Running.

  IPluginV3* attachToContext(IPluginResourceContext*) noexcept override {
    std::unique_ptr<Plugin> attached(clone());
    if (status_of(Operation::NAME, [&] { attached->operation_.load(); })) return nullptr;
    return attached.release();
  }

  int32_t onShapeChange(const PluginTensorDesc* inputs, int32_t input_count,
                        const PluginTensorDesc*, int32_t) noexcept override {
    return status_of(Operation::NAME, [&] {
      check_input_count(input_count);
      operation_.check_shapes(shapes_of(inputs));
      operation_.load();  // the builder times plugins that it has not attached
    });
  }

  int32_t enqueue(const PluginTensorDesc* descriptions, const PluginTensorDesc*,
                  const void* const* inputs, void* const* outputs, void*,
                  cudaStream_t stream) noexcept override {
    return status_of(Operation::NAME, [&] {
      operation_.enqueue(shapes_of(descriptions), descriptions[0].type, inputs, outputs, stream);
    });
  }

 private:
  void check_input_count(size_t count) const {
    const size_t own = operation_.input_ranks().size();
    require(count == own,
            "it has " + std::to_string(count) + " inputs, not " + std::to_string(own));
  }

  void check_rank(int input, int rank) const {
    const int own = operation_.input_ranks()[input];
    require(rank == own, "input " + std::to_string(input) + " has " + std::to_string(rank) +
                             " dimensions, not " + std::to_string(own));
  }

  Shapes shapes_of(const PluginTensorDesc* inputs) const {
    Shapes shapes(operation_.input_ranks().size());
    for (size_t i = 0; i < shapes.size(); ++i) {
      const Dims& dims = inputs[i].dims;
      check_rank(i, dims.nbDims);
      shapes[i].assign(dims.d, dims.d + dims.nbDims);
    }
    return shapes;
  }

  FieldValues values_;
  Operation operation_;
  std::vector<PluginField> fields_;
  PluginFieldCollection collection_{};
};

template <class Operation>
class Creator final : public IPluginCreatorV3One {
 public:
  Creator() {
    for (const char* name : Operation::FIELD_NAMES) {
      fields_.emplace_back(name, nullptr, PluginFieldType::kINT32, 1);
    }
    collection_ = {int32_t(fields_.size()), fields_.data()};
  }

  const char* getPluginName() const noexcept override { return Operation::NAME; }
  const char* getPluginVersion() const noexcept override { return VERSION; }
  const char* getPluginNamespace() const noexcept override { return NAMESPACE; }
  const PluginFieldCollection* getFieldNames() noexcept override { return &collection_; }

  IPluginV3* createPlugin(const char*, const PluginFieldCollection* given,
                          TensorRTPhase) noexcept override {
    IPluginV3* plugin = nullptr;
    status_of(Operation::NAME, [&] {
      FieldValues values;
      for (const char* name : Operation::FIELD_NAMES) values[name] = integer(given, name);
      Operation operation(values);
      if (const PluginField* code = find(given, MACHINE_CODE)) {
        operation.program.machine_code.assign(static_cast<const char*>(code->data), code->length);
      }
      plugin = new Plugin<Operation>(values, operation);
    });
    return plugin;
  }

 private:
  static const PluginField* find(const PluginFieldCollection* given, const std::string& name) {
    for (int i = 0; given && i < given->nbFields; ++i) {
      if (name == given->fields[i].name && given->fields[i].data) return &given->fields[i];
    }
    return nullptr;
  }

  static int32_t integer(const PluginFieldCollection* given, const std::string& name) {
    const PluginField* field = find(given, name);
    if (!field && name == Operation::OPTIONAL_FIELD) return 0;
    require(field && field->type == PluginFieldType::kINT32, "it lacks the int32 field " + name);
    int32_t value = 0;
    std::memcpy(&value, field->data, sizeof value);  // an engine's bytes may not be aligned
    require(value >= 0, "its field " + name + " is negative");
    return value;
  }

  std::vector<PluginField> fields_;
  PluginFieldCollection collection_{};
};

}  // namespace
}  // namespace sprmamba

#pragma GCC visibility push(default)

extern "C" void setLoggerFinder(nvinfer1::ILoggerFinder* finder) {
  sprmamba::logger_finder = finder;
}

extern "C" nvinfer1::IPluginCreatorInterface* const* getCreators(int32_t& count) {
  static sprmamba::Creator<sprmamba::SelectiveScan> scan;
  static sprmamba::Creator<sprmamba::FusedStep> step;
  static nvinfer1::IPluginCreatorInterface* const creators[] = {&scan, &step};
  count = std::size(creators);
  return creators;
}

#pragma GCC visibility pop

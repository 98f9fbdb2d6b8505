// The two plugins' fields, types, shapes and launches. They are those of operations.py, so that
// either kind of plugin can load an engine that the other built.
#pragma once

#include <NvInferRuntime.h>

#include <map>
#include <stdexcept>
#include <string>
#include <vector>

#include "gpu_program.h"

namespace sprmamba {

namespace kernels {  // for their constants
#include "target_host.h"
#include "fused_step.h"
}  // namespace kernels

using nvinfer1::DataType;
using nvinfer1::DimsExprs;
using FieldValues = std::map<std::string, int32_t>;
using Shape = std::vector<int64_t>;
using Shapes = std::vector<Shape>;

inline void require(bool fine, const std::string& otherwise) {
  if (!fine) throw std::invalid_argument(otherwise);
}

inline std::string to_text(const Shapes& shapes) {
  std::string text;
  for (const Shape& shape : shapes) {
    std::string sides;
    for (const int64_t side : shape) sides += (sides.empty() ? "" : ", ") + std::to_string(side);
    text += " (" + sides + ")";
  }
  return text;
}

inline void require_shapes(const Shapes& found, const Shapes& expected) {
  require(found == expected,
          "it needs inputs of shapes" + to_text(expected) + ", not" + to_text(found));
}

class SelectiveScan {
 public:
  static constexpr const char* NAME = "SelectiveScan";
  static inline const std::vector<const char*> FIELD_NAMES = {"stateless"};
  static constexpr const char* OPTIONAL_FIELD = "stateless";

  explicit SelectiveScan(const FieldValues& fields)
      : program("selective_scan", {"selective_scan_fp32", "selective_scan_fp16"}),
        stateless_(fields.at("stateless")) {}

  GpuProgram program;

  int outputs() const { return stateless_ ? 1 : 2; }

  std::vector<int> input_ranks() const {
    if (stateless_) return {3, 3, 2, 3, 3, 1};
    return {3, 3, 2, 3, 3, 1, 3};
  }

  // Of all inputs and outputs.
  std::vector<DataType> types(DataType first_input) const {
    const DataType FLOAT = DataType::kFLOAT;
    const DataType T = first_input == DataType::kHALF ? DataType::kHALF : FLOAT;
    if (stateless_) return {T, T, FLOAT, T, T, FLOAT, T};
    return {T, T, FLOAT, T, T, FLOAT, FLOAT, T, FLOAT};
  }

  DimsExprs output_shape(int output, const DimsExprs* inputs, nvinfer1::IExprBuilder&) const {
    return inputs[output == 0 ? 0 : 6];
  }

  void check_shapes(const Shapes& inputs) const {
    const Sizes n(inputs);
    require(n.states <= kernels::MOST_STATES, "the state size is " + std::to_string(n.states) +
                                                  "; the limit is " +
                                                  std::to_string(kernels::MOST_STATES));
    const int heads = n.heads && n.channels % n.heads == 0 ? n.heads : n.channels;
    const Shape B = {n.batch, n.length, n.states};
    Shapes expected = {{n.batch, n.length, n.channels},
                       {n.batch, n.length, heads},
                       {heads, n.decays == 1 ? 1 : n.states},
                       B,
                       B,
                       {n.channels}};
    if (!stateless_) expected.push_back({n.batch, n.channels, n.states});
    require_shapes(inputs, expected);
  }

  void load() { program.load(shared_bytes(kernels::MOST_STATES)); }

  void enqueue(const Shapes& shapes, DataType type, const void* const* in, void* const* out,
               CUstream stream) const {
    const Sizes n(shapes);
    const int panels = kernels::padded(n.channels) / kernels::PANEL;
    const void* h = stateless_ ? nullptr : in[6];
    void* new_h = stateless_ ? nullptr : out[1];
    const int kernel = type == DataType::kHALF ? 1 : 0;
    program.launch(kernel, n.batch, panels, shared_bytes(n.states), stream, in[0], in[1], in[2],
                   in[3], in[4], in[5], h, out[0], new_h, n.length, n.channels, n.states, n.heads,
                   n.decays);
  }

 private:
  struct Sizes {
    explicit Sizes(const Shapes& inputs)
        : batch(inputs[0][0]),
          length(inputs[0][1]),
          channels(inputs[0][2]),
          heads(inputs[2][0]),
          decays(inputs[2][1]),
          states(inputs[3][2]) {}

    int batch, length, channels, heads, decays, states;
  };

  static int shared_bytes(int states) { return 2 * states * kernels::PANEL * sizeof(float); }

  bool stateless_;
};

// How the weights and the state are laid out is known only to layout.py and to the kernel. The
// fields give every size that follows from it.
class FusedStep {
 public:
  static constexpr const char* NAME = "FusedStep";
  static inline const std::vector<const char*> FIELD_NAMES = {
      // The kernel's `Sizes`, in order.
      "phases", "feature_size", "first_width", "width", "stages", "blocks", "window", "stride",
      "history", "expand", "mlp_ratio", "state_size", "conv_width", "scans", "attends",
      "window_mixers", "dilates", "convolves", "row_floats",
      // The others.
      "scratch_floats", "state_floats", "weight_count", "layout_version", "state_tensor"};
  static constexpr const char* OPTIONAL_FIELD = "state_tensor";

  explicit FusedStep(const FieldValues& fields)
      : program("fused_step", {"fused_step"}, sizes_text(fields)), fields_(fields) {
    const int version = fields.at("layout_version");
    require(version == kernels::LAYOUT_VERSION,
            "its layout_version is " + std::to_string(version) + ", not " +
                std::to_string(kernels::LAYOUT_VERSION) +
                "; export the graph and build this library from one version of SPRMamba");
  }

  GpuProgram program;

  int outputs() const { return state_tensor() ? 2 : 1; }

  std::vector<int> input_ranks() const { return {2, 2, 1}; }

  std::vector<DataType> types(DataType) const {
    const DataType FLOAT = DataType::kFLOAT;
    if (state_tensor()) return {FLOAT, FLOAT, FLOAT, FLOAT, FLOAT};
    return {FLOAT, DataType::kINT64, FLOAT, FLOAT};
  }

  DimsExprs output_shape(int output, const DimsExprs* inputs,
                         nvinfer1::IExprBuilder& builder) const {
    DimsExprs shape = inputs[0];
    shape.d[1] = builder.constant(fields_.at(output == 0 ? "phases" : "state_floats"));
    return shape;
  }

  void check_shapes(const Shapes& inputs) const {
    const int64_t rows = inputs[0][0];
    require_shapes(inputs, {{rows, fields_.at("feature_size")},
                            {rows, state_tensor() ? fields_.at("state_floats") : 2},
                            {fields_.at("weight_count")}});
  }

  void load() { program.load(shared_bytes()); }

  void enqueue(const Shapes& shapes, DataType, const void* const* in, void* const* out,
               CUstream stream) const {
    const int rows = shapes[0][0];
    const int state_floats = fields_.at("state_floats");
    const void* handles = state_tensor() ? nullptr : in[1];
    void* states = state_tensor() ? out[1] : nullptr;
    if (state_tensor() && states != in[1]) {
      program.copy(states, in[1], sizeof(float) * rows * state_floats, stream);
    }
    program.launch(0, rows, program.tuning("STAGE_BLOCKS"), shared_bytes(), stream, in[2], handles,
                   states, in[0], out[0], rows, state_floats);
  }

 private:
  static std::string sizes_text(const FieldValues& fields) {
    std::string text;
    for (size_t i = 0; i < sizeof(kernels::Sizes) / sizeof(int); ++i) {
      text += (i == 0 ? "" : ",") + std::to_string(fields.at(FIELD_NAMES[i]));
    }
    return text;
  }

  bool state_tensor() const { return fields_.at("state_tensor"); }
  int shared_bytes() const { return fields_.at("scratch_floats") * sizeof(float); }

  FieldValues fields_;
};

}  // namespace sprmamba

// The stateless scan as an ONNX Runtime custom operator. ONNX Runtime's wheels ship no headers,
// so this declares the little of its C interface that it uses. That interface only ever grows
// at the end, and asking for a version fixes its layout.
#include <cstddef>
#include <cstdint>

namespace {
#include "target_host.h"
#include "selective_scan.h"
}  // namespace

using Scan = void(const void* operands, long long sequence, int panel);
extern "C" Scan scan_baseline, scan_avx2, scan_avx512;
extern "C" int usable_instruction_sets();

namespace {

using Status = void*;  // null on success
constexpr uint32_t API_VERSION = 17;
constexpr int FLOAT_TENSOR = 1, INVALID_ARGUMENT = 2;

enum Function {  // places in struct OrtApi
  CreateStatus = 0, CreateCustomOpDomain = 26, CustomOpDomain_Add = 27, AddCustomOpDomain = 28,
  GetTensorMutableData = 51, GetDimensionsCount = 61, GetDimensions = 62,
  GetTensorTypeAndShape = 65, KernelContext_GetInput = 90, KernelContext_GetOutput = 91,
  ReleaseTensorTypeAndShapeInfo = 99, KernelContext_ParallelFor = 274,
};
void* const* api;

template <class Result = Status, class... Arguments>
Result call(Function function, Arguments... arguments) {
  return reinterpret_cast<Result (*)(Arguments...)>(api[function])(arguments...);
}
#define TRY(...) if (Status status = call(__VA_ARGS__)) return status

struct Tensor {
  float* data;
  int64_t shape[3];

  Status read(void* context, size_t index, size_t rank) {
    void *value, *info;
    size_t found;
    TRY(KernelContext_GetInput, context, index, &value);
    TRY(GetTensorMutableData, value, &data);
    TRY(GetTensorTypeAndShape, value, &info);
    call(GetDimensionsCount, info, &found);
    call(GetDimensions, info, shape, rank);
    call<void>(ReleaseTensorTypeAndShapeInfo, info);
    return found == rank ? nullptr : call(CreateStatus, INVALID_ARGUMENT, "wrong rank");
  }

  bool is(int64_t a, int64_t b, int64_t c) const {
    return shape[0] == a && shape[1] == b && shape[2] == c;
  }
};

void scan_task(void* operands, size_t task) {
#if defined(__x86_64__)
  Scan* const widest[] = {scan_baseline, scan_avx2, scan_avx512};
#else
  Scan* const widest[] = {scan_baseline};
#endif
  const int panels = padded(static_cast<ScanOperands<float>*>(operands)->channels) / PANEL;
  widest[usable_instruction_sets() - 1](operands, task / panels, task % panels);
}

Status compute(void*, void* context) {
  Tensor in[6] = {}, &x = in[0], &dt = in[1], &A = in[2], &B = in[3], &C = in[4], &D = in[5];
  const size_t ranks[] = {3, 3, 2, 3, 3, 1};
  for (size_t i = 0; i < 6; ++i)
    if (Status status = in[i].read(context, i, ranks[i])) return status;
  const int batch = x.shape[0], length = x.shape[1], E = x.shape[2];
  const int heads = A.shape[0], decays = A.shape[1], N = B.shape[2];
  if (!(heads && E % heads == 0 && (decays == 1 || decays == N) && N <= MOST_STATES &&
        dt.is(batch, length, heads) && B.is(batch, length, N) && C.is(batch, length, N) &&
        D.shape[0] == E))
    return call(CreateStatus, INVALID_ARGUMENT, "the scan's inputs do not fit together");

  void* output;
  float* y;
  TRY(KernelContext_GetOutput, context, size_t{0}, x.shape, size_t{3}, &output);
  TRY(GetTensorMutableData, output, &y);
  ScanOperands<float> operands{x.data, dt.data, A.data, B.data, C.data, D.data, nullptr, y,
                               nullptr, length, E, N, heads, decays};
  const size_t tasks = size_t(batch) * padded(E) / PANEL;
  return call(KernelContext_ParallelFor, context, scan_task, tasks, size_t{0}, &operands);
}

// struct OrtCustomOp, as of its version 16. Zero means "required" and "default memory".
const struct {
  uint32_t version = 16;
  void* old_create = nullptr;
  const char* (*name)(void*) = [](void*) { return "SelectiveScan"; };
  const char* (*provider)(void*) = [](void*) { return "CPUExecutionProvider"; };
  int (*input_type)(void*, size_t) = [](void*, size_t) { return FLOAT_TENSOR; };
  size_t (*inputs)(void*) = [](void*) { return size_t{6}; };
  int (*output_type)(void*, size_t) = input_type;
  size_t (*outputs)(void*) = [](void*) { return size_t{1}; };
  void* old_compute = nullptr;
  void (*destroy)(void*) = [](void*) {};
  int (*input_characteristic)(void*, size_t) = [](void*, size_t) { return 0; };
  int (*output_characteristic)(void*, size_t) = input_characteristic;
  int (*input_memory)(void*, size_t) = input_characteristic;
  void* variadic[4] = {};
  Status (*create)(void*, void*, void*, void**) = [](void*, void*, void*, void** kernel) {
    return *kernel = nullptr;
  };
  Status (*run)(void*, void*) = compute;
} scan_operator;

}  // namespace

struct ApiBase {
  void* const* (*get_api)(uint32_t);
};

extern "C" Status RegisterCustomOps(void* options, const ApiBase* base) {
  api = base->get_api(API_VERSION);
  void* domain;  // sessions point to it, so it is never released
  TRY(CreateCustomOpDomain, "sprmamba", &domain);
  TRY(CustomOpDomain_Add, domain, &scan_operator);
  return call(AddCustomOpDomain, options, domain);
}

# Builds each example whose headers are named. See docs/hosts.md.
#   cmake -S examples/cpp -B build -DONNXRUNTIME_ROOT=... -DTENSORRT_INCLUDE_DIR=...
cmake_minimum_required(VERSION 3.18)
project(sprmamba_examples CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(ONNXRUNTIME_ROOT "" CACHE PATH "The folder with ONNX Runtime's include and lib")
set(TENSORRT_INCLUDE_DIR "" CACHE PATH "The folder with NvInferRuntime.h")

if(NOT ONNXRUNTIME_ROOT AND NOT TENSORRT_INCLUDE_DIR)
  message(FATAL_ERROR "Set ONNXRUNTIME_ROOT, TENSORRT_INCLUDE_DIR or both.")
endif()

if(ONNXRUNTIME_ROOT)
  find_path(ONNXRUNTIME_INCLUDE_DIR onnxruntime_cxx_api.h REQUIRED
    HINTS ${ONNXRUNTIME_ROOT}/include PATH_SUFFIXES onnxruntime onnxruntime/core/session)
  find_library(ONNXRUNTIME_LIBRARY onnxruntime REQUIRED HINTS ${ONNXRUNTIME_ROOT}/lib)
  add_executable(phases_onnxruntime phases_onnxruntime.cpp)
  target_include_directories(phases_onnxruntime SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE_DIR})
  # A conda environment brings its own, newer C++ library.
  target_link_directories(phases_onnxruntime PRIVATE ${ONNXRUNTIME_ROOT}/lib)
  target_link_libraries(phases_onnxruntime PRIVATE ${ONNXRUNTIME_LIBRARY})
endif()

if(TENSORRT_INCLUDE_DIR)
  find_package(CUDAToolkit REQUIRED)
  find_library(TENSORRT_LIBRARY nvinfer REQUIRED HINTS ${TENSORRT_INCLUDE_DIR}/../lib)
  add_executable(phases_tensorrt phases_tensorrt.cpp)
  target_include_directories(phases_tensorrt SYSTEM PRIVATE ${TENSORRT_INCLUDE_DIR})
  target_link_libraries(phases_tensorrt PRIVATE ${TENSORRT_LIBRARY} CUDA::cudart)
endif()

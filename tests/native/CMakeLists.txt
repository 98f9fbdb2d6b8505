# The native library, and the program that drives it. CUDA_DRIVER is the libcuda.so.1 to link to.
cmake_minimum_required(VERSION 3.19)
project(plugin_host CXX)

add_subdirectory(../../plugins/native library)
find_package(CUDAToolkit REQUIRED)
find_package(Threads REQUIRED)

add_executable(plugin_host plugin_host.cpp)
target_compile_features(plugin_host PRIVATE cxx_std_17)
target_include_directories(plugin_host SYSTEM PRIVATE
  "${TENSORRT_INCLUDE_DIR}" ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(plugin_host PRIVATE "${CUDA_DRIVER}" Threads::Threads ${CMAKE_DL_LIBS})

add_library(nvrtc SHARED simulated_nvrtc.cpp)
target_compile_features(nvrtc PRIVATE cxx_std_17)
set_target_properties(nvrtc PROPERTIES
  SOVERSION ${CUDAToolkit_VERSION_MAJOR}
  LIBRARY_OUTPUT_DIRECTORY simulated_nvrtc)

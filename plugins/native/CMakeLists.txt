# Builds libsprmamba_plugins.so. See docs/plugins.md.
#   cmake -S plugins/native -B build -DTENSORRT_INCLUDE_DIR=...
cmake_minimum_required(VERSION 3.19)
project(sprmamba_plugins CXX)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

find_package(CUDAToolkit REQUIRED)
find_path(TENSORRT_INCLUDE_DIR NvInferRuntime.h DOC "The folder with NvInferRuntime.h")
if(NOT EXISTS "${TENSORRT_INCLUDE_DIR}/NvInferRuntime.h")
  message(FATAL_ERROR "TENSORRT_INCLUDE_DIR is ${TENSORRT_INCLUDE_DIR}, which has no "
    "NvInferRuntime.h. Set it to the headers of the TensorRT that you run, 10.3 or later.")
endif()

# The library holds the kernels' source and switches as text, for NVRTC.
set(KERNELS "${PROJECT_SOURCE_DIR}/../sprmamba_plugins/kernels")
file(GLOB sources CONFIGURE_DEPENDS "${KERNELS}/*.h" "${KERNELS}/*.cu")
set_property(DIRECTORY PROPERTY CMAKE_CONFIGURE_DEPENDS ${sources} "${KERNELS}/tunings.json")
foreach(source IN LISTS sources)
  get_filename_component(name "${source}" NAME)
  file(READ "${source}" text)
  string(APPEND SOURCES "{\"${name}\", R\"source(${text})source\"},\n")
endforeach()
string(SHA256 SOURCES_DIGEST "${SOURCES}")

file(READ "${KERNELS}/tunings.json" tunings)
foreach(kernel fused_step selective_scan)
  string(JSON count LENGTH "${tunings}" ${kernel})
  math(EXPR last "${count} - 1")
  foreach(index RANGE ${last})
    string(JSON switch MEMBER "${tunings}" ${kernel} ${index})
    string(JSON value GET "${tunings}" ${kernel} ${switch})
    string(APPEND TUNING_${kernel} "{\"${switch}\", ${value}}, ")
  endforeach()
endforeach()
configure_file(kernel_text.h.in kernel_text.h @ONLY)

# It links to no library of NVIDIA's, so it builds and loads on a machine without a GPU.
add_library(sprmamba_plugins SHARED plugins.cpp gpu_program.cpp)
target_compile_features(sprmamba_plugins PRIVATE cxx_std_17)
target_include_directories(sprmamba_plugins SYSTEM PRIVATE
  "${TENSORRT_INCLUDE_DIR}" ${CUDAToolkit_INCLUDE_DIRS} "${KERNELS}" "${PROJECT_BINARY_DIR}")
target_link_libraries(sprmamba_plugins PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(sprmamba_plugins PROPERTIES
  CXX_VISIBILITY_PRESET hidden
  BUILD_RPATH "${CUDAToolkit_LIBRARY_DIR}")  # where NVRTC is

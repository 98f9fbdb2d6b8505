// Stands in for NVRTC's library, and has simulated_nvrtc.py make a module for the simulated driver.
// It works in the folder nvrtc/, and the variable SIMULATED_NVRTC is the command that it runs.
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

extern "C" {

int nvrtcCreateProgram(void**, const char* source, const char*, int count,
                       const char* const* headers, const char* const* names) {
  std::filesystem::create_directories("nvrtc/headers");
  std::ofstream("nvrtc/source") << source;
  for (int i = 0; i < count; ++i) {
    std::ofstream(std::string("nvrtc/headers/") + names[i]) << headers[i];
  }
  return 0;
}

int nvrtcCompileProgram(void*, int count, const char* const* options) {
  std::string command = std::getenv("SIMULATED_NVRTC");
  for (int i = 0; i < count; ++i) command += std::string(" ") + options[i];
  return std::system(command.c_str());
}

int nvrtcGetCUBINSize(void*, size_t* size) {
  *size = std::filesystem::file_size("nvrtc/module");
  return 0;
}

int nvrtcGetCUBIN(void*, char* cubin) {
  std::ifstream file("nvrtc/module", std::ios::binary);
  return !file.read(cubin, std::filesystem::file_size("nvrtc/module"));
}

// The command has printed its own errors.
int nvrtcGetProgramLogSize(void*, size_t* size) {
  *size = 0;
  return 0;
}

int nvrtcGetProgramLog(void*, char*) { return 0; }

int nvrtcDestroyProgram(void**) { return 0; }
}

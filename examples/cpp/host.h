// What both examples do around the model: files, frames in, and rows out.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <fstream>
#include <stdexcept>
#include <string>
#include <vector>

inline std::ifstream open_file(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error("cannot read " + path);
  return file;
}

// A file of raw values, such as an engine or a test vector.
template <typename T>
std::vector<T> read_values(const std::string& path) {
  std::ifstream file = open_file(path);
  std::vector<T> values(file.seekg(0, std::ios::end).tellg() / sizeof(T));
  file.seekg(0).read(reinterpret_cast<char*>(values.data()), values.size() * sizeof(T));
  return values;
}

inline std::vector<std::string> read_labels(const std::string& path, size_t phases) {
  std::ifstream file = open_file(path);
  std::vector<std::string> labels;
  for (std::string line; std::getline(file, line);) labels.push_back(line);
  if (labels.size() != phases) throw std::runtime_error(path + " is not this model's");
  return labels;
}

// Fills `frame` from the standard input. Returns false at its end.
inline bool read_frame(std::vector<uint8_t>& frame) {
  const size_t bytes = std::fread(frame.data(), 1, frame.size(), stdin);
  if (bytes != 0 && bytes != frame.size()) {
    throw std::runtime_error("the input ends inside a frame; check its size and pixel format");
  }
  return bytes != 0;
}

// The second, the phase and every probability, separated by tabs.
inline void print_row(int second, const std::vector<std::string>& labels,
                      const std::vector<float>& probabilities) {
  const auto best = std::max_element(probabilities.begin(), probabilities.end());
  std::printf("%d\t%s", second, labels[best - probabilities.begin()].c_str());
  for (const float probability : probabilities) std::printf("\t%.7f", probability);
  std::printf("\n");
  std::fflush(stdout);
}

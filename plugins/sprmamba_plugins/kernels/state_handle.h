// A stream's state is passed by address, so that no framework ever owns or copies it. A handle is
// two words, the address and the address XOR a constant: TensorRT times layers on arbitrary
// inputs, which must not be followed as pointers.
#pragma once

KERNEL_INLINE float* state_of(const unsigned long long* handle) {
  constexpr unsigned long long SEAL = 0x5350524d616d6261;  // as in launch.py
  return (handle[0] ^ handle[1]) == SEAL ? reinterpret_cast<float*>(handle[0]) : nullptr;
}

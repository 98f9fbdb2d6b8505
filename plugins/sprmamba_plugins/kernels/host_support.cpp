// How many of host_build.py's instruction sets, narrowest first, this CPU and system can run.
extern "C" int usable_instruction_sets() {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    return __builtin_cpu_supports("avx512f") ? 3 : 2;
#endif
  return 1;
}

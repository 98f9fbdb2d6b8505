// Switches that change how fast the kernels are, and their results only by rounding. A CPU takes
// the values here. A GPU takes those in tunings.json, which also gives THREADS, the size of a
// block, and VECTOR_FLOATS, the size of a Vec. benchmarks/gpu_step.py times the alternatives.
#pragma once

// Ask for weights and state before they are needed.
#ifndef PREFETCH
#define PREFETCH 0
#endif

// Use the target's own exponential in place of our series.
#ifndef NATIVE_EXPONENTIAL
#define NATIVE_EXPONENTIAL 0
#endif

// Shorten the chains of dependent instructions: divide and take roots to within two units in the
// last place, shuffle whole warps, and unroll reductions. A warp's teams must all branch alike.
#ifndef SHORT_CHAINS
#define SHORT_CHAINS 0
#endif

// Save a barrier in each SRTM, by computing some values again in each team that needs them.
#ifndef MERGED_PHASES
#define MERGED_PHASES 0
#endif

// The blocks that share a stream's stages. Given several frames, they work a frame apart.
#ifndef STAGE_BLOCKS
#define STAGE_BLOCKS 1
#endif

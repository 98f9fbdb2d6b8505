// One step of Mamba's selective scan for a Vec of channels, by one team:
// h = exp(dt * A) * h + dt * B * x, and y = C . h + D * x.
// `h` and `A` are panels with a row per state; h is read as zero unless `carry`.
#pragma once

KERNEL_INLINE Vec scan_step(float* h, bool carry, Vec x, Vec dt, const float* A, const float* B,
                            const float* C, Vec D, int states) {
  const Vec drive = dt * x;
  Vec y{};
  for (int n = member(); n < states; n += TEAM) {
    const Vec before = carry ? load(h + n * PANEL) : Vec{};
    const Vec after = exponential(dt * load(A + n * PANEL)) * before + drive * B[n];
    store(h + n * PANEL, after);
    y = y + after * C[n];
  }
  return team_sum(y) + D * x;
}

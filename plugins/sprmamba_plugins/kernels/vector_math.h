// Elementwise functions, good to a few units in float32's last place on every target.
// They rely on IEEE rounding: never compile with fast-math.
#pragma once

KERNEL_INLINE Vec splat(float x) { return x - Vec{}; }
KERNEL_INLINE Vec larger(Vec a, Vec b) { return if_less(a, b, b, a); }
KERNEL_INLINE Vec smaller(Vec a, Vec b) { return if_less(b, a, b, a); }
KERNEL_INLINE Vec magnitude(Vec x) { return larger(x, 0.0f - x); }

// v in its first `count` lanes, `rest` in the others.
KERNEL_INLINE Vec first_lanes(Vec v, int count, float rest) {
  return if_less(by_lane([](int i) { return float(i); }), splat(float(count)), v, splat(rest));
}

// e^x. The clamp keeps results and their products away from infinity and slow denormals.
KERNEL_INLINE Vec exponential(Vec x) {
  x = smaller(larger(x, splat(-60.0f)), splat(60.0f));
  if (NATIVE_EXPONENTIAL) return native_exponential(x);
  // Adding 1.5 * 2^23 rounds x / ln 2 to an integer n, and leaves n + 127 in the low bits.
  constexpr float ROUNDER = 12582912.0f + 127.0f;
  const Vec biased = x * 1.44269504f + ROUNDER;
  const Vec n = biased - ROUNDER;
  const Vec r = (x - n * 0.693359375f) + n * 2.12194440e-4f;  // x - n ln 2, in two exact parts
  Vec series = r * (1.0f / 5040) + 1.0f / 720;
  series = series * r + 1.0f / 120;
  series = series * r + 1.0f / 24;
  series = series * r + 1.0f / 6;
  series = series * r + 0.5f;
  series = series * r + 1.0f;
  return (series * r + 1.0f) * shift_to_exponent(biased);
}

KERNEL_INLINE Vec silu(Vec x) { return x / (1.0f + exponential(0.0f - x)); }

// max(x, 0) + ln(1 + e) with e = e^-|x|, and ln(1 + e) = 2 artanh(e / (2 + e)) as a series.
KERNEL_INLINE Vec softplus(Vec x) {
  const Vec e = exponential(0.0f - smaller(magnitude(x), splat(30.0f)));
  const Vec s = e / (2.0f + e), square = s * s;
  Vec series = splat(2.0f / 13);
#pragma unroll
  for (int odd = 11; odd > 0; odd -= 2) series = series * square + 2.0f / odd;
  return larger(x, Vec{}) + s * series;
}

// The exact GELU. erfc is Abramowitz and Stegun's formula 7.1.26, within 1.5e-7.
KERNEL_INLINE Vec gelu(Vec x) {
  const Vec size = magnitude(x), z = size * 0.707106781f;
  const Vec t = 1.0f / (1.0f + z * 0.3275911f);
  Vec series = t * 1.061405429f - 1.453152027f;
  series = series * t + 1.421413741f;
  series = series * t - 0.284496736f;
  series = series * t + 0.254829592f;
  return larger(x, Vec{}) - 0.5f * size * series * t * exponential(0.0f - z * z);
}

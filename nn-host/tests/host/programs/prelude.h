// What a C compiler needs to run a program's text: the language's functions that C lacks.

#include <limits.h>
#include <math.h>
#include <stdio.h>

#define FOR_TYPE(T)                                                                                \
  static T min_##T(T a, T b) { return a != a || a < b ? a : b; }                                   \
  static T max_##T(T a, T b) { return a != a || a > b ? a : b; }                                   \
  static T abs_##T(T x) { return x < 0 ? -x : x; }                                                 \
  static T sign_##T(T x) { return (x > 0) - (x < 0); }
FOR_TYPE(int)
FOR_TYPE(long)
FOR_TYPE(double)

#define BY_TYPE(name, x) _Generic((x), int: name##_int, long: name##_long, default: name##_double)
#define min(a, b) BY_TYPE(min, (a) + (b))(a, b)
#define max(a, b) BY_TYPE(max, (a) + (b))(a, b)
#define abs(x) BY_TYPE(abs, +(x))(x)
#define sign(x) BY_TYPE(sign, +(x))(x)
#define neg(x) (-(x))
// C's own may give any value but 0 for true.
#undef isnan
static int isnan_double(double x) { return x != x; }
#define isnan isnan_double

static double clamp(double x, double low, double high) { return min(max(x, low), high); }
static double relu(double x) { return max(x, 0); }
static double relu6(double x) { return clamp(x, 0, 6); }
static double rsqrt(double x) { return 1 / sqrt(x); }
static double sigmoid(double x) { return 1 / (1 + exp(-x)); }
static double silu(double x) { return x * sigmoid(x); }
static double hardsigmoid(double x) { return relu6(x + 3) / 6; }
static double hardswish(double x) { return x * hardsigmoid(x); }
static double gelu(double x) { return x / 2 * (1 + erf(x / sqrt(2))); }
static double gelu_tanh(double x) {
  return x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
}

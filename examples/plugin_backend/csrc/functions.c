/* The element-wise functions. A new row here is all that another one needs. */
#include "backend.h"

/* C traps on dividing by 0, and on dividing the lowest integer by -1. */
static int64_t quotient(int64_t i, int64_t j) { return j == 0 ? 0 : j == -1 ? -i : i / j; }
static int64_t rest(int64_t i, int64_t j) { return j == 0 || j == -1 ? 0 : i % j; }

/* Whether a remainder must move by one divisor to take the divisor's sign. */
static bool opposes(double left, double by) { return left != 0 && (left < 0) != (by < 0); }

static double real_floor_divide(double x, double y) {
  return y == 0 ? x / y : copysign(round((x - fmod(x, y)) / y) - opposes(fmod(x, y), y), x / y);
}

static double real_mod(double x, double y) {
  return copysign(fmod(x, y) + (opposes(fmod(x, y), y) ? y : 0), y);
}

static int64_t integer_power(int64_t base, int64_t exponent) {
  int64_t result = exponent >= 0 || base == 1 || base == -1;
  for (uint64_t bits = (uint64_t)exponent; bits; bits >>= 1, base *= base)
    if (bits & 1) result *= base;
  return result;
}

/* The operation's name, its value for floats x and y, and its value for integers i and j.
 * NEVER marks the dtypes that opgraph does not allow for it. */
#define NEVER 0
#define FUNCTIONS(ROW)                                                                \
  ROW(add, x + y, i + j)                                                              \
  ROW(subtract, x - y, i - j)                                                         \
  ROW(multiply, (x * y), (i * j))                                                     \
  ROW(divide, x / y, NEVER)                                                           \
  ROW(trunc_divide, NEVER, quotient(i, j))                                            \
  ROW(floor_divide, real_floor_divide(x, y), quotient(i, j) - opposes(rest(i, j), j)) \
  ROW(fmod, fmod(x, y), rest(i, j))                                                   \
  ROW(mod, real_mod(x, y), rest(i, j) + opposes(rest(i, j), j) * j)                   \
  ROW(power, pow(x, y), integer_power(i, j))                                          \
  ROW(maximum, x > y || isnan(x) ? x : y, i > j ? i : j)                              \
  ROW(minimum, x < y || isnan(x) ? x : y, i < j ? i : j)                              \
  ROW(equal, x == y, i == j)                                                          \
  ROW(not_equal, x != y, i != j)                                                      \
  ROW(less, x < y, i < j)                                                             \
  ROW(less_equal, x <= y, i <= j)                                                     \
  ROW(greater, x > y, i > j)                                                          \
  ROW(greater_equal, x >= y, i >= j)                                                  \
  ROW(bitwise_and, NEVER, (i & j))                                                    \
  ROW(bitwise_or, NEVER, i | j)                                                       \
  ROW(bitwise_xor, NEVER, i ^ j)                                                      \
  ROW(left_shift, NEVER, j<0 || j> 63 ? 0 : (uint64_t)i << j)                         \
  ROW(right_shift, NEVER, i >> (j < 0 || j > 63 ? 63 : j))                            \
  ROW(negative, -x, -i)                                                               \
  ROW(abs, fabs(x), i < 0 ? -i : i)                                                   \
  ROW(sign, isnan(x) ? x : (x > 0) - (x < 0), (i > 0) - (i < 0))                      \
  ROW(relu, x < 0 ? 0 : x, i < 0 ? 0 : i)                                             \
  ROW(sigmoid, exp(fmin(x, 0)) / (1 + exp(-fabs(x))), NEVER)                          \
  ROW(silu, x == -INFINITY ? -0.0 : x / (1 + exp(-x)), NEVER)                         \
  ROW(rsqrt, 1 / sqrt(x), NEVER)                                                      \
  ROW(round, rint(x), NEVER)                                                          \
  ROW(cast, x, i)

/* Operations on one float that libm has under opgraph's name. */
#define LIBM                                                                                   \
  floor, ceil, sqrt, exp, expm1, log, log1p, erf, sin, cos, tan, asin, acos, atan, sinh, cosh, \
      tanh, asinh, acosh, atanh

#define AS_TEXT(...) #__VA_ARGS__
#define AS_LIST(...) AS_TEXT(__VA_ARGS__)
#define AS_NAME(name, ...) #name ", "
#define AS_CODE(name, ...) CODE_##name,
#define AS_CASE(name, for_floats, for_integers) \
  case CODE_##name: return a.is_real ? real(for_floats) : integer(for_integers);

const char function_names[] = FUNCTIONS(AS_NAME) AS_LIST(LIBM);
enum { FUNCTIONS(AS_CODE) FIRST_OF_LIBM };

number apply(int function, number a, number b) {
  static double (*const libm[])(double) = {LIBM};
  const double x = a.real, y = b.real;
  const int64_t i = a.integer, j = b.integer;
  switch (function) { FUNCTIONS(AS_CASE) }
  return real(libm[function - FIRST_OF_LIBM](x));
}

// Arithmetic in `real`, which is float or double.
//
// Contraction is off, so every fused multiply-add is written out. CuPy compiles with -ftz=true:
// float arithmetic takes subnormal numbers for 0, and only their bits can tell them apart. Under
// that option the exp2 of a float is one instruction, good to 2 ULP.

using i64 = long long;
using u64 = unsigned long long;

constexpr bool SINGLE = sizeof(real) == 4;
constexpr real ROUNDING = SINGLE ? 0x1p-24 : 0x1p-53;
constexpr real LARGEST = SINGLE ? 0x1.fffffep127 : 0x1.fffffffffffffp1023;
constexpr real TOLERANCE = SINGLE ? 1e-4 : 1e-10;
constexpr real SMALLEST = SINGLE ? 0x1p-126 : 0x1p-1022;
constexpr real EXP_RANGE = SINGLE ? 86.5 : 707.0;  // exp is a normal number this far from 0
constexpr real LN_2 = 0.6931471805599453;
constexpr real LOG2_E = 1.4426950408889634;
constexpr real HALF = 0.5;

#define INF real(__uint_as_float(0x7f800000))
#define NOT_A_NUMBER real(__uint_as_float(0x7fc00000))
#define UNROLLED _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

DEVICE real mul_add(real a, real b, real c) { return fma(a, b, c); }
DEVICE real larger(real a, real b) { return fmax(a, b); }  // these two ignore NaN
DEVICE real smaller(real a, real b) { return fmin(a, b); }
DEVICE bool is_finite(real x) { return fabs(x) < INF; }

// What the rounding of a - b loses.
DEVICE real subtraction_error(real a, real b) {
    const real difference = a - b, taken = a - difference;
    return (a - (difference + taken)) + (taken - b);
}

// Within 2 ULP, for a divisor below 2^126.
DEVICE float quotient(float a, float b) { return __fdividef(a, b); }
DEVICE double quotient(double a, double b) { return a / b; }

DEVICE real fast_exp(real x) { return exp2(x * LOG2_E); }

// Near 1, the error is a few ULP of 1 and not of the result.
DEVICE float fast_log(float x) { return __log2f(x) * float(LN_2); }
DEVICE double fast_log(double x) { return log(x); }

DEVICE bool is_zero(float x) { return __float_as_uint(x) << 1 == 0; }
DEVICE bool is_zero(double x) { return x == 0; }

DEVICE real widen(float x) {
    const unsigned bits = __float_as_uint(x);
    if (SINGLE || bits & 0x7f800000) return real(x);
    return real((bits >> 31 ? -0x1p-149 : 0x1p-149) * (bits & 0x7fffff));
}

// ln p, also for a subnormal p.
DEVICE double log_any(double p) { return log(p); }
DEVICE float log_any(float p) {
    const unsigned bits = __float_as_uint(p);
    const bool subnormal = bits < 0x800000;
    return log(subnormal ? float(bits) : p) - (subnormal ? 103.27893f : 0.0f);  // 149 ln 2
}

template <class... Rest>
DEVICE real polynomial(real x, double highest, Rest... rest) {
    real sum = real(highest);
    ((sum = mul_add(sum, x, real(rest))), ...);
    return sum;
}

// 2ᵈ - 1 - d ln 2 for |d| <= 1. Its square root needs a shorter polynomial than it does itself.
// The coefficients are those of mpmath's `chebyfit`.
DEVICE real exp2_series(real d) {
    real root;
    if (SINGLE) {
        root = polynomial(d, 4.378690744e-05, 0.0006076046115, 0.006541187517, 0.0566211635,
                          0.4901290717);
    } else {
        root = polynomial(d, 1.7403705179449208e-13, 1.1299001734179547e-11, 2.332377960209527e-10,
                          4.6147582198762974e-09, 1.09850394129335e-07, 2.449245919075989e-06,
                          4.3649302697761064e-05, 0.0006045372723898626, 0.006541221936768384,
                          0.05662193069717891, 0.4901290717342736);
    }
    return (root * d) * (root * d);
}

// 2ᵈ - 1 - d ln 2, given power = 2ᵈ. That formula cancels near 0, where the series takes over.
DEVICE real exp2_remainder(real d, real power) {
    const real series = exp2_series(d), plain = power + mul_add(d, -LN_2, -1);
    return fabs(d) < 1 ? series : plain;
}

DEVICE bool has_log_gap(real t) { return t > -HALF && t < 1; }

// t - ln(1 + t), where has_log_gap(t). It uses ln(1 + t) = 2 atanh(s), and 2s = t - ts.
DEVICE real log_gap(real t) {
    constexpr int LAST = SINGLE ? 5 : 15;
    const real s = quotient(t, t + 2), z = s * s;
    real sum = real(2) / (2 * LAST + 3);
    UNROLLED for (int k = LAST - 1; k >= 0; --k) sum = mul_add(sum, z, real(2) / (2 * k + 3));
    return s * mul_add(-z, sum, t);
}

// ln q, given also t = q - 1, which near 0 holds more digits.
DEVICE real precise_log(real q, real t) {
    const real near = t - log_gap(t), far = fast_log(q);
    return has_log_gap(t) ? near : far;
}

DEVICE real log_1p(real t) { return precise_log(t + 1, t); }

// A subnormal ratio has lost its digits.
DEVICE real log_of_ratio(real q, real t) { return q < SMALLEST ? NOT_A_NUMBER : precise_log(q, t); }

// One class's share of KL(p‖q): p (eˣ - 1 - x) for a finite x = ln(q / p). The usual -p x has
// either sign, and its sum cancels. This adds q - p, which sums to 0.
DEVICE real kl_term(real p, real q, real x) {
    const real d = x * LOG2_E, near = p * exp2_series(d), far = mul_add(-p, x, q - p);
    return fabs(d) < 1 ? near : far;
}

// The same for any x, where p or q may be masked or have underflowed.
DEVICE real masked_kl_term(real p, real log_p, real q, real x) {
    if (log_p == -INF) return q;
    if (!(x < real(-1e12))) return kl_term(p, q, x);
    if (x == -INF) return INF;
    // Terms for masks of `finfo.min` must not sum to infinity, and count even where p is too small
    // for a float.
    const real depth = smaller(-x, LARGEST * (1 - TOLERANCE / 30));
    return log_p < 40 - EXP_RANGE ? exp(log_p + log(depth)) : p * (depth - 1);
}

// Means of logits are summed in halves, which keeps masks of `finfo.min` from rounding to -inf.
DEVICE real twice(real half) { return half > -INF ? larger(half * 2, -LARGEST) : half; }

// Adds a b to a sum, and what that rounds away to `lost`. Over hundreds of like members, the
// roundings would otherwise all fall to one side.
DEVICE void add_product(real a, real b, real& sum, real& lost) {
    const real next = mul_add(a, b, sum);
    lost += mul_add(a, b, sum - next), sum = next;
}

// Arithmetic in `real`, which is float or double. The approximations are those of rust/simd.
//
// Contraction is off, so every fused multiply-add is written out. CuPy compiles with -ftz=true:
// float arithmetic takes subnormal numbers for 0, and only their bits can tell them apart.

using real = REAL;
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
constexpr real NEAR_ZERO = LN_2 / 2;

#define INF real(__uint_as_float(0x7f800000))
#define NOT_A_NUMBER real(__uint_as_float(0x7fc00000))

DEVICE real mul_add(real a, real b, real c) { return fma(a, b, c); }
DEVICE real larger(real a, real b) { return fmax(a, b); }  // these two ignore NaN
DEVICE real smaller(real a, real b) { return fmin(a, b); }
DEVICE bool is_finite(real x) { return fabs(x) < INF; }

// Within 2 ULP, for a divisor below 2^126.
DEVICE float quotient(float a, float b) { return __fdividef(a, b); }
DEVICE double quotient(double a, double b) { return a / b; }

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

// (eʳ - 1 - r) / r² for |r| <= NEAR_ZERO.
DEVICE real exp_series(real r) {
    if constexpr (SINGLE) {
        return polynomial(r, 0.001392619258528057, 0.008363186255580479, 0.04166655456315992,
                          0.16666576946436, 0.5);
    } else {
        return polynomial(r, 2.5100397137931663e-08, 2.762010358488696e-07, 2.755726843551756e-06,
                          2.4801521264122017e-05, 0.00019841269863069374, 0.0013888888917234206,
                          0.008333333333330058, 0.04166666666662409, 0.16666666666666669,
                          0.5000000000000001);
    }
}

// 2 (atanh(s) / s - 1) / s² in z = s², for |s| <= 3 - 2√2.
DEVICE real log_series(real z) {
    if constexpr (SINGLE) {
        return polynomial(z, 0.29580046168312196, 0.3998877843365144, 0.6666668504478588);
    } else {
        return polynomial(z, 0.14616576421644387, 0.15331711346672997, 0.18182889433757515,
                          0.22222211130560726, 0.28571428626001427, 0.3999999999989945,
                          0.666666666666667);
    }
}

DEVICE float low_bits_as_exponent(float x) { return __uint_as_float(__float_as_uint(x) << 23); }
DEVICE double low_bits_as_exponent(double x) {
    return __longlong_as_double(i64(u64(__double_as_longlong(x)) << 52));
}

// eˣ - 1 - x for |x| <= EXP_RANGE. With x = n ln 2 + r it is 2ⁿ r² P(r) + (2ⁿ - 1) + (2ⁿ r - x),
// whose last two terms vanish at n = 0, where the plain formula cancels.
DEVICE real exp_remainder(real x) {
    // At this magnitude floats are integers, so the sum's low bits are the biased exponent.
    constexpr real MAGIC = SINGLE ? 0x3p22 + 127 : 0x3p51 + 1023;
    const real shifted = mul_add(x, LOG2_E, MAGIC), scale = low_bits_as_exponent(shifted);
    const real r = mul_add(shifted - MAGIC, -LN_2, x), linear = scale * r;
    return mul_add(linear, exp_series(r) * r, (linear - x) + (scale - 1));
}

// Divides a positive normal q by the power of 2 that brings it between √½ and √2.
DEVICE int take_exponent(float& q) {
    const int exponent = int(__float_as_uint(q) - 0x3f3504f3u) >> 23;
    q = __uint_as_float(__float_as_uint(q) - (unsigned(exponent) << 23));
    return exponent;
}
DEVICE int take_exponent(double& q) {
    const u64 bits = __double_as_longlong(q);
    const i64 exponent = i64(bits - 0x3fe6a09e667f3bcdull) >> 52;
    q = __longlong_as_double(i64(bits - (u64(exponent) << 52)));
    return int(exponent);
}

// ln q for a positive normal q, given also t = q - 1, which may hold more digits.
struct Log {
    real value;
    real gap;  // t - ln(1 + t), where near_one
    bool near_one;

    DEVICE Log(real q, real t) {
        const int exponent = take_exponent(q);
        near_one = exponent == 0;
        // ln(1 + f) = 2 atanh(s), and 2s = f - fs.
        const real f = near_one ? t : q - 1, s = quotient(f, f + 2), z = s * s;
        gap = s * mul_add(-z, log_series(z), f);
        value = mul_add(real(exponent), LN_2, f - gap);
    }
};

DEVICE real log_or_nan(real q, real t) {
    return q >= SMALLEST && q < INF ? Log(q, t).value : NOT_A_NUMBER;
}

// One class's share of KL(p‖q): p (eˣ - 1 - x) for a finite x = ln(q / p). The usual -p x has
// either sign, and its sum cancels. This adds q - p, which sums to 0.
DEVICE real kl_term(real p, real q, real x) {
    return fabs(x) < NEAR_ZERO ? p * (exp_series(x) * (x * x)) : mul_add(-p, x, q - p);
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

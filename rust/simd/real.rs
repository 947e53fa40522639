//! What differs between `f32` and `f64`. `scripts/polynomials.py` prints the polynomials.

use fearless_simd::SimdFloatElement;

pub trait Real: SimdFloatElement + Send + Sync + 'static {
    /// The largest relative error of one rounding.
    const ROUNDING: f64;
    const LARGEST: f64;
    /// The smallest normal number.
    const SMALLEST: f64;
    const MANTISSA_BITS: u32;
    const EXPONENT_BIAS: f64;
    /// `exp` of anything within this distance of 0 is a normal number.
    const EXP_RANGE: f64;
    /// Fit of `(eʳ - 1) / r` for `|r| <= ln(2) / 2`, highest power first.
    const EXP_POLYNOMIAL: &[f64];
    /// A shorter one, for eʳ within a thirtieth of `TOLERANCE`.
    const ROUGH_POLYNOMIAL: &[f64];
    /// Chebyshev fit of `(eʳ - 1 - r) / r²` on the same range.
    const REMAINDER_POLYNOMIAL: &[f64];
    /// A shorter one, within a twentieth of `TOLERANCE`.
    const ROUGH_REMAINDER_POLYNOMIAL: &[f64];
    /// Minimax fit of `2ʳ / POWER_UNIT` for `|r| <= 1/2`. The highest coefficient is 1, and left out.
    const POWER_POLYNOMIAL: &[f64];
    const POWER_UNIT: f64;
    /// How many roundings that fit is further off than the one of eʳ.
    const POWER_ROUNDINGS: f64;
    /// Chebyshev fit of `2 (atanh(s) / s - 1) / s²` in `s²`, for `|s| <= 3 - 2√2`.
    const LOG_POLYNOMIAL: &[f64];
    /// Fit of the Jensen-Shannon term over `s²`, in `s - 0.4`, where `s = x / (x + 5)`. Its
    /// degree is even.
    const JS_POLYNOMIAL: &[f64];
    /// The x from which that term counts as constant.
    const JS_RANGE: f64;
    /// The relative accuracy that is promised.
    const TOLERANCE: f64;
    /// What is allowed besides, in all results but KL and Bregman Information.
    const ABSOLUTE_TOLERANCE: f64;

    fn narrow(value: f64) -> Self;
    fn wide(self) -> f64;
    /// A whole number from 0 to 65535 as an index, without the checks of a cast. Any other gives some index.
    fn index(self) -> usize;
}

impl Real for f32 {
    const ROUNDING: f64 = f32::EPSILON as f64 / 2.0;
    const LARGEST: f64 = f32::MAX as f64;
    const SMALLEST: f64 = f32::MIN_POSITIVE as f64;
    const MANTISSA_BITS: u32 = 23;
    const EXPONENT_BIAS: f64 = 127.0;
    const EXP_RANGE: f64 = 86.5;
    const EXP_POLYNOMIAL: &[f64] = &[
        0.00829029455780983,
        0.041898034512996674,
        0.1666763871908188,
        0.4999914765357971,
        0.9999997019767761,
    ];
    const ROUGH_POLYNOMIAL: &[f64] =
        &[0.041513778269290924, 0.167875275015831, 0.5000301599502563, 0.9999668002128601];
    const REMAINDER_POLYNOMIAL: &[f64] =
        &[0.001392619258528057, 0.008363186255580479, 0.04166655456315992, 0.16666576946436, 0.5];
    const ROUGH_REMAINDER_POLYNOMIAL: &[f64] =
        &[0.008341268636286259, 0.04183367267251015, 0.16666774451732635, 0.49999749660491943];
    const POWER_POLYNOMIAL: &[f64] = &[
        7.287733554840088,
        41.80863571166992,
        180.93748474121094,
        522.086669921875,
        753.2120971679688,
    ];
    const POWER_UNIT: f64 = 0.001327647412672188;
    const POWER_ROUNDINGS: f64 = 0.0;
    const LOG_POLYNOMIAL: &[f64] = &[0.29580046168312196, 0.3998877843365144, 0.6666668504478588];
    const JS_POLYNOMIAL: &[f64] = &[
        -236.204345703125,
        -149.60556030273438,
        134.21051025390625,
        121.14738464355469,
        -26.135908126831055,
        -48.2366828918457,
        -0.2237185388803482,
        14.103442192077637,
        0.778014600276947,
        -4.649377346038818,
        1.758306622505188,
    ];
    const JS_RANGE: f64 = 16.0;
    const TOLERANCE: f64 = 1e-4;
    const ABSOLUTE_TOLERANCE: f64 = 1e-9;

    #[inline(always)]
    fn narrow(value: f64) -> Self {
        value as f32
    }

    #[inline(always)]
    fn wide(self) -> f64 {
        self.into()
    }

    #[inline(always)]
    fn index(self) -> usize {
        ((self + 1.0 / f32::EPSILON).to_bits() as u16).into()
    }
}

impl Real for f64 {
    const ROUNDING: f64 = f64::EPSILON / 2.0;
    const LARGEST: f64 = f64::MAX;
    const SMALLEST: f64 = f64::MIN_POSITIVE;
    const MANTISSA_BITS: u32 = 52;
    const EXPONENT_BIAS: f64 = 1023.0;
    const EXP_RANGE: f64 = 707.0;
    const EXP_POLYNOMIAL: &[f64] = &[
        2.5100397137931663e-08,
        2.762010358488696e-07,
        2.755726843551756e-06,
        2.4801521264122017e-05,
        0.00019841269863069374,
        0.0013888888917234206,
        0.008333333333330058,
        0.04166666666662409,
        0.16666666666666669,
        0.5000000000000001,
        1.0,
    ];
    const ROUGH_POLYNOMIAL: &[f64] = &[
        2.747676170120926e-06,
        2.4882036824248478e-05,
        0.00019841603386443887,
        0.0013888808110817659,
        0.008333333007341685,
        0.041666666985646555,
        0.16666666667747715,
        0.49999999999609585,
        0.9999999999999131,
    ];
    const REMAINDER_POLYNOMIAL: &[f64] = Self::EXP_POLYNOMIAL.split_at(10).0;
    const ROUGH_REMAINDER_POLYNOMIAL: &[f64] = &[
        2.757737566838002e-06,
        2.4867847079651446e-05,
        0.00019841309079749047,
        0.0013888839161017047,
        0.008333333293480415,
        0.041666666785998716,
        0.16666666666738675,
        0.49999999999955314,
    ];
    const POWER_POLYNOMIAL: &[f64] = &[
        13.06302152868612,
        150.2707398605502,
        1517.52957872005,
        13136.075260229178,
        94756.75776341607,
        546820.413301443,
        2366685.2953901226,
        6828810.278081618,
        9851890.723361116,
    ];
    const POWER_UNIT: f64 = 1.0150335890640576e-07;
    const POWER_ROUNDINGS: f64 = 125.0;
    const LOG_POLYNOMIAL: &[f64] = &[
        0.14616576421644387,
        0.15331711346672997,
        0.18182889433757515,
        0.22222211130560726,
        0.28571428626001427,
        0.3999999999989945,
        0.666666666666667,
    ];
    const JS_POLYNOMIAL: &[f64] = &[
        20354305.255983043,
        -2826848.8145323494,
        -24565355.326383226,
        1846874.0016620585,
        12548438.064926896,
        -409334.97345277737,
        -3423066.4733617706,
        131574.6892808358,
        541531.9384729943,
        -73292.33794260296,
        -60960.89782375416,
        10688.504115915328,
        2934.6930705744194,
        3879.8182975451236,
        3450.652412584857,
        -912.882531803271,
        -1105.5140963459735,
        -76.66866142545739,
        -124.75602959212614,
        -108.95565866778801,
        133.62019603005544,
        116.22931919115071,
        -26.664334810937703,
        -47.96568967625459,
        -0.19654840927150247,
        14.096872095150056,
        0.7776445153479526,
        -4.649329551127086,
        1.7583072549165866,
    ];
    const JS_RANGE: f64 = 30.0;
    const TOLERANCE: f64 = 1e-10;
    const ABSOLUTE_TOLERANCE: f64 = 1e-20;

    #[inline(always)]
    fn narrow(value: f64) -> Self {
        value
    }

    #[inline(always)]
    fn wide(self) -> f64 {
        self
    }

    #[inline(always)]
    fn index(self) -> usize {
        ((self + 1.0 / f64::EPSILON).to_bits() as u16).into()
    }
}

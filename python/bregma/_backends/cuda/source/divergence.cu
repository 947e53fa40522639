// Bregman Information and KL at one exponential per logit, with a bound on their error.
//
// Both are KL(g‖pᵢ) for a centre g: the geometric pool, or the first of a pair. Take the steps
// d = zᵢ - centre, less the step of one class, the pivot. Then
//
//     A = Σ g d     R = Σ g (eᵈ - 1 - d)     U = Σ g eᵈ = 1 + A + R     KL = ln U - A
//
// For close members that cancels, and KL = R - (U - 1 - ln U) does not, if the pivot is among the
// likeliest classes. A long row keeps its pivot until a class exceeds it by about 2. That ends a
// range of classes, and ranges join by the chain rule, so memory is read once.
//
// Where the bound is too large the result is NaN, and careful.cu takes over.

constexpr i64 DIVERGENCE_OUTPUTS = BREGMAN_INFORMATION | KL_DIVERGENCE | JACKKNIFE;
#define PAIR int(bool(WANTED & KL_DIVERGENCE))  // and so the first member that is compared
#define STREAMING (LONG && HELD)                // or else each chunk is a range
#define KEEPS_STEPS (HELD && HELD <= FEW && !PAIR && CHUNK != 2)

// g is held as 2ᵗ, with t = BOOST at the pivot, so that classes far below it still count. A chunk
// is plain if every |t| is below REACH. In others, a t below FLOOR is raised to it.
constexpr real BOOST = 57, BOOSTED = 0x1p57, REACH = 60, FLOOR = SINGLE ? -100 : -960;
constexpr real FURTHEST = 126;     // a mean step of more bits would cancel in the sum for t
constexpr int LONGEST_RANGE = 32;  // in chunks, which bounds the rounding of the sums
#define SUM_ERROR ((LONG ? 24 : 12) * ROUNDING)
#define REMAINDER_ERROR (SUM_ERROR + 24 * ROUNDING)

// One member's divergence from the centre.
struct Part {
    real kl;
    real error;  // a bound, apart from what drift adds
    real shift;  // ln U

    static DEVICE Part of(real linear, real curved, real mass) {
        const real u = linear + curved, gap = log_gap(u), log = fast_log(mass);
        const bool near = has_log_gap(u) && curved < 1;
        return {near ? curved - gap : log - linear,
                near ? curved * REMAINDER_ERROR : mul_add(fabs(linear), SUM_ERROR, SUM_ERROR),
                near ? u - gap : log};
    }
};

// The same within a range of classes, taken as a distribution of its own.
struct Range : Part {
    real level;       // the member's own logit at the pivot
    real drift;       // the pivot's step from the centre
    real base, mean;  // the centre's logit there is the first member's, plus the mean step
    real log_mass;    // the centre's log-sum-exp, less that logit

    // The chain rule: the divergence over two ranges is the mean of those within them, plus that of
    // a two-class distribution with a class for each range.
    static DEVICE Range joined(const Range& a, const Range& b) {
        const real lead = tempered(b.base - a.base) + (b.mean - a.mean) + (b.log_mass - a.log_mass);
        const Range heavy = lead > 0 ? b : a, light = lead > 0 ? a : b;
        // The lighter range's mass over the heavier's. The lead is NaN if both are wholly masked.
        const bool counts = fabs(lead) < EXP_RANGE - 1;
        const real mass = counts ? fast_exp(-fabs(lead)) : 0;
        const real share = quotient(mass, mass + 1), kept = 1 - share;
        const real uncounted = counts || !is_finite(lead) ? 0 : 8 * SMALLEST;
        const real d =
            is_finite(lead) ? (light.drift - heavy.drift) + (light.shift - heavy.shift) : 0;
        const real ratio = fabs(d) < EXP_RANGE ? fast_exp(d) : NOT_A_NUMBER;
        const real curved = exp2_remainder(d * LOG2_E, ratio);
        const Part between = of(share * d, share * curved, mul_add(share, ratio, kept));
        // A range's error counts by the larger of its shares in the centre and in the member.
        const real light_weight = smaller((share + uncounted) * larger(ratio, 1), 1);
        const real heavy_weight = quotient(kept, mul_add(smaller(ratio, 1), share, kept));
        Range both = heavy;
        both.kl = mul_add(light.kl - heavy.kl, share, heavy.kl) + between.kl;
        both.error = heavy.error * heavy_weight + light.error * light_weight + between.error +
                     uncounted * (curved + light.kl);
        both.shift += between.shift, both.log_mass += log_1p(mass);
        return both;
    }
};

DEVICE bool is_masked(real stored) { return PROBS ? is_zero(stored) : stored == -INF; }

// From the first member's value to another's. It is exact for close members.
DEVICE real step_from(real first, real stored) {
    if (!PROBS) return stored - first;
    const real inverse = quotient(real(1), first);
    return log_of_ratio(stored * inverse, (stored - first) * inverse);
}

class Divergence {
    // A, R and U of one member, times the centre's mass. A is in bits, and U lacks the pivot.
    struct Sums {
        real linear = 0, curved = 0, mass = 0;
        real pivot = 0;  // the step there
    };

    // What a thread knows of the centre in its classes of one chunk.
    struct Chunk {
        Slots first;      // the first member's stored values
        Slots base;       // and its logits
        Slots mean = {};  // the mean step from them, in bits
        Slots lift;       // the same, less that of the pivot
        Slots t;
        Slots steps[HELD_ROOM];  // of each member from the first, if KEEPS_STEPS
    };

    Tile& tile;
    const real factor;  // what the steps from the centre are multiplied by
    Records<Range> ranges;
    bool recorded = false;

    // The range that is open.
    int pivot, age = 0;
    real pivot_first, pivot_base = -INF, pivot_mean = 0;
    real rest = 0;  // Σ g, without the pivot
    Sums held[HELD_ROOM], own;

    real kl = 0, error = 0;  // their weighted sums over the members
    real drift = 0;          // the largest step of a pivot from the first member
    real faint = 0;          // what classes at the FLOOR may add to any error, boosted

  public:
    // Leaving a member out moves the centre by that member's step, times -1 / (members - 1).
    DEVICE Divergence(Tile& tile, bool wanted, bool left_out)
        : tile(tile), factor(left_out ? -1 / real(tile.job.count() - 1) : 1),
          ranges(tile, wanted * (tile.job.count() - PAIR)) {}

    DEVICE void add_chunk() {
        Chunk chunk;
        tile.hold(0);
        tile.read(0, chunk.first);
        EACH(j) chunk.base[j] = logit_of(chunk.first[j]);
        if (!PAIR) {
            tile.each_member(1, [&](int i) {
                Slots z;
                tile.read(i, z);
                const real weight = tile.job.weight(i) * tempered(LOG2_E);
                EACH(j) {
                    const real step = step_from(chunk.first[j], z[j]);
                    chunk.mean[j] = mul_add(step, weight, chunk.mean[j]);
                    if (KEEPS_STEPS) chunk.steps[i][j] = step;
                }
            });
        }
        bool plain = STREAMING && weigh(chunk) && age < LONGEST_RANGE;
        if (!plain && (!STREAMING || __any_sync(WARP, ends_range(chunk)))) {
            close_range();
            plain = open_range(chunk);
        }
        if (plain) compare<true>(chunk);
        else compare<false>(chunk);
        ++age;
    }

    // The mean divergence, or NaN where it may miss the promised accuracy.
    DEVICE real result() {
        real others = rest * (1 / BOOSTED), level = pivot_base;
        if (LONG) {
            close_range();
            ranges.merge();
            ROLLED for (int i = 0; i < ranges.count; ++i) count(PAIR + i, ranges[i]);
            others = ranges[0].log_mass, level = ranges[0].base;
            drift = over_row(drift, MOST);
        } else if (!PAIR) {
            add_lanes(kl, error);
        }
        add_row(faint);
        // A step is rounded at the size of the drift, and 1 - p at the size of 1. That moves KL by
        // at most step (√(2 KL others) + min(KL, 2)) + step² others. The root is below a quarter of
        // the tolerance plus the second term here, which covers the square as well.
        const real roundings = TEMPERED ? real(4.5) : real(2.5);
        const real step =
            mul_add(tempered(drift) * fabs(factor), roundings, PROBS && BINARY) * ROUNDING;
        const real spread = mul_add(step * (2 / TOLERANCE), smaller(others, 1), smaller(kl, 2));
        const real bound = mul_add(step, spread, mul_add(faint, 1 / BOOSTED, error));
        // What remains of the tolerance is for the rounding of g and of large steps.
        const real allowed = mul_add(kl, real(0.45) * TOLERANCE, real(0.5e-30));
        // A step that is off by more than 1 could hide a class too small to show in `others`.
        const bool sure = bound <= allowed && step <= 1 && is_finite(kl + level);
        if (!sure) tile.doubt();
        const real value = sure ? larger(kl, 0) : NOT_A_NUMBER;
        if (LONG && WANTED & NORMALISERS) save(value);
        return value;
    }

  private:
    // All members share the pivot, so their logits there serve as their levels.
    DEVICE void save(real value) const {
        const real first_shift = PAIR ? 0 : ranges[0].shift;
        tile.emit_normaliser(0, ranges[0].base, ranges[0].log_mass + first_shift, value);
        ROLLED for (int i = 1; i < tile.job.count(); ++i) {
            const Range own = ranges[i - PAIR];
            tile.emit_normaliser(i, own.level, own.log_mass + own.shift, own.shift - first_shift);
        }
    }

    DEVICE bool ends_range(const Chunk& chunk) const {
        return largest(chunk.t) >= REACH || pivot_base == -INF || age == LONGEST_RANGE;
    }

    // Finds the lift and t, and returns whether the warp's classes are all plain ones.
    DEVICE bool weigh(Chunk& chunk) const {
        bool plain = true;
        real furthest = 0;
        EACH(j) {
            chunk.lift[j] = PAIR ? 0 : chunk.mean[j] - pivot_mean;
            chunk.t[j] =
                mul_add(chunk.base[j] - pivot_base, tempered(LOG2_E), chunk.lift[j] + BOOST);
            if (!LONG && !tile.holds(j)) continue;
            plain &= fabs(chunk.t[j]) < REACH;
            furthest = larger(furthest, chunk.lift[j]);
        }
        return __all_sync(WARP, plain && (PAIR || furthest < FURTHEST));
    }

    // Makes the chunk's likeliest class the pivot. It adds nothing to the sums, so its g is 0.
    DEVICE bool open_range(Chunk& chunk) {
        Slots level;
        EACH(j) {
            level[j] = PAIR ? chunk.base[j] : mul_add(chunk.mean[j], LN_2, tempered(chunk.base[j]));
        }
        pivot = first_class(tile, level, over_lanes(largest(level), MOST));
        pivot_first = WINDOW || CHUNK == 2 ? pick(tile, chunk.first, pivot) : tile.read(0, pivot);
        pivot_base = logit_of(pivot_first);
        pivot_mean = PAIR ? 0 : pick(tile, chunk.mean, pivot);
        if (LONG && pivot_base == -INF) pivot_mean = 0;
        rest = 0, age = 0;
        UNROLLED for (int i = PAIR; STREAMING && i < HELD; ++i) held[i] = opened(i);
        const bool plain = weigh(chunk);
        if (CHUNK == 2 && pivot == 0) {  // of two classes only the other is compared, in slot 0
            chunk.first[0] = chunk.first[1], chunk.lift[0] = chunk.lift[1], chunk.t[0] = chunk.t[1];
        }
        EACH(j) {
            if (CHUNK != 2 && (tile.class_of(j) == pivot || !(LONG || tile.holds(j))))
                chunk.t[j] = -INF;
        }
        return plain;
    }

    DEVICE Sums opened(int member) const {
        Sums sums;
        if (member || !HELD) sums.pivot = step_from(pivot_first, tile.read(member, pivot));
        return sums;
    }

    // Adds the chunk to each member's sums. Unless PLAIN, it has masks or very unlikely classes.
    template <bool PLAIN>
    DEVICE void compare(const Chunk& chunk) {
        const int compared = CHUNK == 2 ? 1 : SLOTS;
        Slots g;
        real mass = 0;
        UNROLLED for (int j = 0; j < compared; ++j) {
            real t = chunk.t[j];
            if (!PLAIN && t > -INF) t = t < FLOOR ? FLOOR : t;
            if (!PLAIN && chunk.lift[j] >= FURTHEST) t = NOT_A_NUMBER;
            g[j] = !PLAIN && is_masked(chunk.first[j]) ? 0 : exp2(t);
            mass = j ? mass + g[j] : g[j];
        }
        rest = STREAMING ? rest + mass : over_lanes(mass, SUM);
        tile.each_member<HELD_ROOM>(PAIR, [&](int i) {
            Sums sums = STREAMING ? held[i] : opened(i), part;
            Slots z;
            if (CHUNK == 2) z[0] = tile.read(i, 1 - pivot);
            else tile.read(i, z);
            UNROLLED for (int j = 0; j < compared; ++j) {
                const real first = chunk.first[j];
                real step = KEEPS_STEPS && i ? chunk.steps[i][j] : step_from(first, z[j]);
                step -= sums.pivot;
                if (exact()) {
                    step += subtraction_error(z[j], first) -
                            subtraction_error(tile.read(i, pivot), pivot_first);
                }
                const real slope = tempered(LOG2_E);
                real d = HELD && i == 0 ? chunk.lift[j] * -factor
                         : PAIR         ? step * slope
                                        : mul_add(step, factor * slope, chunk.lift[j] * -factor);
                // All members must share the first one's masks.
                if (!PLAIN && is_masked(first)) d = is_masked(z[j]) ? 0 : NOT_A_NUMBER;
                if (!LONG && !tile.holds(j)) d = 0;
                const real power = exp2(d), remainder = exp2_remainder(d, power);
                part.linear = mul_add(g[j], d, part.linear);
                part.curved = mul_add(g[j], remainder, part.curved);
                part.mass = mul_add(g[j], power, part.mass);
                if (!PLAIN && chunk.t[j] < FLOOR) faint = mul_add(g[j], remainder + fabs(d), faint);
            }
            // A broken pivot must spoil the row, even if all other classes are masked.
            if (!PLAIN && !LONG) faint = mul_add(sums.pivot, 0, faint);
            part.pivot = sums.pivot;
            if (!STREAMING) return collect(i, part);
            held[i].linear += part.linear, held[i].curved += part.curved, held[i].mass += part.mass;
        });
        if (!STREAMING) recorded = true;
    }

    // A pair of two classes has one step, which is worth the work of keeping all its digits.
    static DEVICE bool exact() { return PAIR && CHUNK == 2 && !PROBS; }

    DEVICE void close_range() {
        if (!STREAMING || !age) return;
        add_lanes(rest);
        UNROLLED for (int i = PAIR; i < HELD; ++i) collect(i, held[i]);
        recorded = true;
    }

    // The lanes each keep one member's sums, and then take their logarithms together.
    DEVICE void collect(int member, Sums sums) {
        add_lanes(sums.linear, sums.curved, sums.mass);
        if (!exact()) drift = larger(drift, fabs(sums.pivot));
        const int turn = unsigned(member - PAIR) % LANES;
        if (tile.lane == turn) own = sums;
        if ((turn < LANES - 1 && member < tile.job.count() - 1) || tile.lane > turn) return;
        member += tile.lane - turn;
        const real unit = quotient(real(1), rest + BOOSTED);
        const Part part = Part::of(own.linear * (unit * LN_2), own.curved * unit,
                                   (own.mass + BOOSTED) * unit);
        if (!LONG) return count(member, part);
        const real mean = pivot_mean * LN_2, log_mass = log_1p(rest * (1 / BOOSTED));
        const real step = (tempered(own.pivot) - mean) * factor;
        const real level = WANTED & NORMALISERS ? pivot_base + own.pivot : 0;
        ranges.leave(member - PAIR, {part, level, step, pivot_base, mean, log_mass}, !recorded);
    }

    DEVICE void count(int member, const Part& part) {
        const real weight = PAIR ? 1 : tile.job.weight(member);
        kl = mul_add(part.kl, weight, kl), error = mul_add(part.error, weight, error);
    }
};

// By the law of total variance, the jackknife adds the variance of the means that leave one out.
DEVICE void emit_divergences(const Row& row, real plain, real left_out) {
    row.emit(BREGMAN_INFORMATION, plain);
    row.emit(KL_DIVERGENCE, plain);
    row.emit(JACKKNIFE, mul_add(left_out, real(row.job.count() - 1), plain));
}

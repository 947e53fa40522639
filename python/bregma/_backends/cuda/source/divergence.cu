// Bregman Information and KL at one exponential per logit, with a bound on their error. The form
// and the bound are those of rust/kernels/divergence.
//
// Both are KL(g‖pᵢ) for a centre g. With the steps d = zᵢ - centre, less that of its top class,
//
//     A = Σ g d     R = Σ g (eᵈ - 1 - d)     KL = ln(1 + A + R) - A
//
// Each chunk is a distribution of its own, and chunks merge by the chain rule, so memory is read
// once. Where the bound is too large the result is NaN, and careful.cu takes over.
//
// Records: two for the Centre, then a Part for each member compared.

// g is held times 2^BOOST, so that classes far below the top still count.
constexpr real BOOST = 40, BOOSTED = 0x1p40;
constexpr real DEPTH = EXP_RANGE + BOOST * LN_2 - 8;  // classes further down are taken to be here
constexpr real SUM_ERROR = 16 * ROUNDING;             // of A and R
// The top class adds nothing, so of two classes only the other is compared, in slot 0.
constexpr int COMPARED = SLOTS == 2 ? 1 : SLOTS;

struct Centre {
    real base, mean;  // its top logit is their sum: the first member's, and the mean step from it
    real log_mass;    // its log-sum-exp, less the top logit
    real faint;       // the most that classes too faint for g add to any error; NaN to give up
    real drift;       // the largest step of a top class

    static DEVICE Centre from(Record r, Record s) { return {r.a, r.b, r.c, r.d, s.a}; }
    DEVICE Record record(int index) const {
        return index == 0 ? Record{base, mean, log_mass, faint} : Record{drift, 0, 0, 0};
    }
};

// One member's divergence from the centre.
struct Part {
    real kl;
    real error;  // a bound, apart from what drift adds
    real drift;  // the step of the top class
    real shift;  // ln Σ g eᵈ

    static DEVICE Part from(Record r) { return {r.a, r.b, r.c, r.d}; }
    DEVICE Record record() const { return {kl, error, drift, shift}; }

    // From the sums A and R.
    static DEVICE Part of(real linear, real curved, real drift) {
        const real u = linear + curved;
        const Log log(u + 1, u);
        // The sums' errors reach KL through the logarithm. This is also huge or NaN wherever that
        // is out of range.
        const real reach = quotient(fabs(linear) + curved, larger(u + 1, SMALLEST)) + fabs(linear);
        return {log.near_one ? curved - log.gap : log.value - linear,
                (log.near_one ? curved : reach) * SUM_ERROR, drift, log.value};
    }
};

DEVICE int first_compared(const Job& job) { return job.mode == PAIR; }
DEVICE bool is_masked(real stored) { return PROBS ? is_zero(stored) : stored == -INF; }

// From the first member's value to another's. It is exact for close members.
DEVICE real step_from(real first, real stored) {
    if (!PROBS) return stored - first;
    const real inverse = quotient(real(1), first);
    return log_or_nan(stored * inverse, (stored - first) * inverse);
}

// Emits the mean divergence, or NaN where it may miss the promised accuracy.
DEVICE void emit_all(const Row& row, const Centre& centre, real kl, real error) {
    const Job& job = row.job;
    if (job.mode == PAIR) kl *= 2, error *= 2;  // the second member has half the weight
    // A step is rounded at the size of the drift, and 1 - p at the size of 1. That moves KL by at
    // most step (√(2 KL rest) + min(KL, 2)) + step² rest. The root is below a quarter of the
    // tolerance plus the second term here, which covers the square as well.
    const real step = mul_add(centre.drift, real(2.5), PROBS && job.binary) * ROUNDING;
    const real rest = smaller(centre.log_mass, 1);
    error += mul_add(step, mul_add(step * (2 / TOLERANCE), rest, smaller(kl, 2)), centre.faint);
    // What remains of the tolerance is for the rounding of g and of large steps.
    const bool sound =
        error <= mul_add(kl, real(0.45) * TOLERANCE, real(0.5e-30)) && is_finite(centre.base);
    kl = sound ? larger(kl, 0) : NOT_A_NUMBER;
    if (!sound) row.doubt();
    if (job.mode != LEFT_OUT) {
        row.emit(BREGMAN_INFORMATION, kl);
        row.emit(KL_DIVERGENCE, kl);
        row.emit(JACKKNIFE, kl);
    } else if (row.writes) {
        // By the law of total variance the jackknife adds this to what the plain sweep has left.
        const void* results = job.results[JACKKNIFE];
        const real plugin = SINGLE || job.single_results
                                ? real(((const float*)results)[row.instance])
                                : real(((const double*)results)[row.instance]);
        row.emit(JACKKNIFE, mul_add(kl, real(job.member_count - 1), plugin));
    }
}

// What a thread knows of the centre in its classes.
struct Reference {
    real first[SLOTS];      // the first member's stored values
    real mean[SLOTS] = {};  // the mean step, less that of the top class
    real g[SLOTS];          // boosted, and 0 at the top class
    real unit;              // 1 / Σ g, with the top class
    real top_first;
    Place top_place[1];
    bool empty = false;  // every class is masked
    Centre centre = {};

    DEVICE explicit Reference(Tile& tile) {
        tile.hold(0);
        tile.read(0, tile.places, first);
        if (tile.job.mode != PAIR) {
            tile.each_member(1, [&](int i) {
                real z[SLOTS];
                tile.read(i, tile.places, z);
                const real weight = weight_of(tile.job, i);
                EACH(j) mean[j] = mul_add(step_from(first[j], z[j]), weight, mean[j]);
            });
        }
        bool masks = false;
        EACH(j) masks |= is_masked(first[j]);
        masks = __any_sync(WARP, masks);
        if (masks) check_masks(tile);
        const int top = weigh(tile);
        // A masked class reads the top class's values in place of its own, and so adds nothing.
        if (masks) {
            EACH(j)
                if (is_masked(first[j])) {
                    tile.places[j] = top_place[0];
                    first[j] = top_first;
                    mean[j] = 0;
                }
        }
        if (SLOTS == 2 && top == 0) {
            tile.places[0] = tile.places[1];
            first[0] = first[1], mean[0] = mean[1], g[0] = g[1];
        }
    }

    // Gives up unless all members share the first one's masks.
    DEVICE void check_masks(Tile& tile) {
        bool differs = false, open = false;
        tile.each_member(1, [&](int i) {
            real z[SLOTS];
            tile.read(i, tile.places, z);
            EACH(j) differs |= is_masked(first[j]) && !is_masked(z[j]);
        });
        EACH(j) {
            if (is_masked(first[j])) mean[j] = 0;
            else open = true;
        }
        centre.faint = tile.any(differs) ? NOT_A_NUMBER : 0;
        empty = !tile.any(open);
    }

    // Finds g, which is 0 in slots past the row's end, and returns the top class.
    DEVICE int weigh(const Tile& tile) {
        real base[SLOTS], best = -INF, rest = 0;
        EACH(j) base[j] = PROBS ? log_any(first[j]) : first[j];
        EACH(j) best = larger(best, base[j] + mean[j]);
        best = tile.largest(best);
        int slot = SLOTS;
        EACH(j) slot = base[SLOTS - 1 - j] + mean[SLOTS - 1 - j] == best ? SLOTS - 1 - j : slot;
        const int top = tile.least(min(tile.class_of(slot), tile.length - 1));
        slot = tile.slot_of(top);
        top_place[0] = tile.place(top);
        top_first = tile.pick(first, top);
        centre.base = PROBS ? log_any(top_first) : top_first;
        centre.mean = tile.pick(mean, top);
        EACH(j) {
            mean[j] -= centre.mean;
            const real gap = larger((base[j] - centre.base) + mean[j], -DEPTH);
            g[j] = tile.holds(j) && j != slot ? exp2(mul_add(gap, LOG2_E, BOOST)) : 0;
            rest += g[j];
        }
        tile.add_up(rest);
        centre.log_mass = Log(mul_add(rest, 1 / BOOSTED, 1), rest * (1 / BOOSTED)).value;
        unit = 1 / (rest + BOOSTED);
        return top;
    }
};

DEVICE void measure(Tile& tile) {
    const Job& job = tile.job;
    Reference r(tile);
    // Leaving a member out moves the mean by its step, times this.
    const real factor = job.mode == LEFT_OUT ? -1 / real(job.member_count - 1) : 1;
    EACH(j) r.mean[j] *= -factor;
    const int from = first_compared(job);
    real largest = 0, drift = 0, kl = 0, error = 0;
    real own_linear = 0, own_curved = 0, own_pivot = 0;
    tile.each_member(from, [&](int i) {
        real z[SLOTS], at_top[1], linear = 0, curved = 0;
        tile.read(i, tile.places, z);
        tile.read(i, r.top_place, at_top);
        const real pivot = step_from(r.top_first, at_top[0]);
#pragma unroll
        for (int j = 0; j < COMPARED; ++j) {
            const real d = mul_add(step_from(r.first[j], z[j]) - pivot, factor, r.mean[j]);
            largest = larger(largest, fabs(d));
            linear = mul_add(d, r.g[j], linear);
            curved = mul_add(exp_remainder(d), r.g[j], curved);
        }
        drift = larger(drift, fabs(pivot));
        tile.add_up(linear, curved);
        // The row's threads each keep one member's sums, and then take their logarithms together.
        const int turn = (i - from) & (tile.lanes() - 1);
        if (tile.lane == turn) own_linear = linear, own_curved = curved, own_pivot = pivot;
        if (turn < tile.lanes() - 1 && i < job.member_count - 1) return;
        const int own = i - turn + min(tile.lane, turn);
        const Part part = Part::of(own_linear * r.unit, own_curved * r.unit,
                                   (own_pivot - r.centre.mean) * factor);
        if (tile.whole()) {
            const real weight = weight_of(job, own);
            if (tile.lane <= turn)
                kl = mul_add(part.kl, weight, kl), error = mul_add(part.error, weight, error);
        } else if (tile.lane <= turn) {
            tile.leave(2 + own - from, r.empty ? Record{} : part.record());
        }
    });
    largest = tile.largest(largest);
    const real faint = exp(larger(largest - DEPTH, -EXP_RANGE)) * real(tile.length);
    r.centre.faint += largest < EXP_RANGE || r.empty ? faint : NOT_A_NUMBER;
    r.centre.drift = drift * fabs(factor);
    if (tile.whole()) {
        tile.add_up(kl, error);
        emit_all(tile, r.centre, kl, error);
    } else if (tile.lane < 2) {
        tile.leave(tile.lane, r.centre.record(tile.lane));
    }
}

// The chain rule: the divergence over two ranges is the mean of those within them, plus that of a
// two-class distribution with a class for each range.
DEVICE void absorb(Centre& total, Part& part, const Centre& other, Part other_part) {
    const real lead =
        (other.base - total.base) + (other.mean - total.mean) + (other.log_mass - total.log_mass);
    part.error += total.faint;
    other_part.error += other.faint;
    const Centre centre = lead > 0 ? other : total;
    const Part heavy = lead > 0 ? other_part : part, light = lead > 0 ? part : other_part;
    // The lighter range's mass over the heavier's. The lead is NaN if both are wholly masked.
    const bool counts = fabs(lead) < EXP_RANGE - 1;
    const real mass = counts ? exp(-fabs(lead)) : 0, share = mass / (mass + 1), kept = 1 - share;
    const real uncounted = counts || !is_finite(lead) ? 0 : 8 * SMALLEST;
    const real d = is_finite(lead) ? (light.drift - heavy.drift) + (light.shift - heavy.shift) : 0;
    const real curved = fabs(d) < EXP_RANGE ? exp_remainder(d) : NOT_A_NUMBER,
               ratio = curved + d + 1;
    const Part between = Part::of(share * d, share * curved, 0);
    // A range's error counts by the larger of its shares in the centre and in the member.
    const real light_weight = smaller((share + uncounted) * larger(ratio, 1), 1);
    const real heavy_weight = kept / mul_add(smaller(ratio, 1), share, kept);
    part = {(heavy.kl * kept + light.kl * share) + between.kl,
            heavy.error * heavy_weight + light.error * light_weight + between.error +
                uncounted * (curved + light.kl),
            heavy.drift, heavy.shift + between.shift};
    total = {centre.base, centre.mean, centre.log_mass + log1p(mass), 0,
             larger(total.drift, other.drift)};
}

DEVICE Record fold(const Job& job, const Record* chunks, int count, int record) {
    Centre total = Centre::from(chunks[0], chunks[1]);
    Part part = Part::from(chunks[max(record, 2)]);
    for (int c = 1; c < count; ++c) {
        const Record* other = chunks + i64(c) * job.records;
        absorb(total, part, Centre::from(other[0], other[1]), Part::from(other[max(record, 2)]));
    }
    return record < 2 ? total.record(record) : part.record();
}

DEVICE void conclude(const Row& row) {
    const int from = first_compared(row.job);
    real kl = 0, error = 0;
    for (int i = from; i < row.job.member_count; ++i) {
        const Part part = Part::from(row.total(2 + i - from));
        kl = mul_add(part.kl, weight_of(row.job, i), kl);
        error = mul_add(part.error, weight_of(row.job, i), error);
    }
    emit_all(row, Centre::from(row.total(0), row.total(1)), kl, error);
}

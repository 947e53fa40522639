// The arithmetic pool a = mean pᵢ: its logarithm, entropy and top class, and the divergences
// between it and the members, as sums of non-negative terms. Records: a Peak and its Sums.

// A class with more than this is kept out of the sums, which then hold the digits of 1 - a.
constexpr real DOMINANT = 0.625;

struct Peak {
    real top, top_class, runner_up;
    real differences;  // positive unless the members are identical
};

struct Sums {
    real rest, rest_log;    // Σ a and Σ a ln a
    real forward, reverse;  // mean KL(pᵢ‖a) and mean KL(a‖pᵢ)
};

// Pooled probabilities closer than this factor may be in either order.
DEVICE real tie(int members) { return 1 - real(16 + members) * ROUNDING; }

DEVICE Peak find_peak(const Tile& tile, const real (&a)[SLOTS]) {
    real top = 0, runner_up = 0;
    EACH(j) top = larger(top, a[j]);
    top = tile.largest(top);
    // Rounding must not put a later class before an equal one.
    const real level = top * tie(tile.job.member_count);
    int first = tile.length;
    EACH(j) first = a[j] >= level ? min(first, tile.class_of(j)) : first;
    first = tile.least(first);
    EACH(j) runner_up = larger(runner_up, tile.class_of(j) == first ? 0 : a[j]);
    return {top, real(tile.start + first), tile.largest(runner_up), 0};
}

// Replaces ln a where a is so small that terms may have underflowed.
DEVICE void mend_faint(Tile& tile, const real (&a)[SLOTS], real (&log_a)[SLOTS]) {
    constexpr real FAINT = 4 * SMALLEST / ROUNDING;
    bool faint = false;
    EACH(j) faint |= a[j] < FAINT && tile.holds(j);
    if (!__any_sync(WARP, faint)) return;
    real top[SLOTS], sum[SLOTS] = {};
    EACH(j) top[j] = -INF;
    tile.each_member(0, [&](int i) {
        const Softmax member(tile, i);
        const real log_sum = member.log_sum(), weight = weight_of(tile.job, i);
        EACH(j) {
            const real log_p = (member.z[j] - member.max) - log_sum;
            const real ratio = log_p == -INF ? 0 : exp(-fabs(log_p - top[j]));
            sum[j] =
                log_p > top[j] ? mul_add(sum[j], ratio, weight) : mul_add(weight, ratio, sum[j]);
            top[j] = larger(top[j], log_p);
        }
    });
    EACH(j)
        if (a[j] < FAINT) log_a[j] = top[j] + log(sum[j]);
}

DEVICE void emit_pool(Tile& tile, const real (&log_a)[SLOTS]) {
    real logs[SLOTS];
    EACH(j) logs[j] = log_a[j] > 0 ? 0 : log_a[j];  // rounding may leave a just above 1
    if (tile.job.member_count == 1) {
        const Softmax only(tile, 0);
        EACH(j) logs[j] = (only.z[j] - only.max) - only.log_sum();
    }
    tile.emit_classes(ARITHMETIC, logs);
}

DEVICE void add_divergences(Tile& tile, const real (&a)[SLOTS], const real (&log_a)[SLOTS],
                            Sums& sums) {
    const bool both = tile.wants(PAIRWISE_KL);
    tile.each_member(0, [&](int i) {
        const Softmax member(tile, i);
        const real log_sum = member.log_sum(), scale = member.scale();
        real forward = 0, reverse = 0;
        if (both || tile.wants(MUTUAL_INFORMATION)) {
            EACH(j) {
                // The floors keep x finite where p is 0.
                const real u = larger(member.z[j] - member.max, -2 * EXP_RANGE);
                const real x = (larger(log_a[j], -2 * EXP_RANGE) - u) + log_sum;
                forward += kl_term(member.exps[j] * scale, a[j], x);
            }
        }
        if (both || tile.wants(REVERSE_MUTUAL_INFORMATION)) {
            EACH(j) {
                const real x = ((member.z[j] - member.max) - log_a[j]) - log_sum;
                reverse += masked_kl_term(a[j], log_a[j], member.exps[j] * scale, x);
            }
        }
        sums.forward = mul_add(forward, weight_of(tile.job, i), sums.forward);
        sums.reverse = mul_add(reverse, weight_of(tile.job, i), sums.reverse);
    });
}

DEVICE void emit_all(const Row& row, const Peak& peak, const Sums& sums) {
    const real spoilt = sums.rest * 0;
    const bool dominant = peak.top > DOMINANT;
    row.emit_confidence(peak.top + spoilt, dominant ? sums.rest : 1);
    row.emit(ENTROPY, 0 - mul_add(peak.top, dominant ? log1p(-sums.rest) : spoilt, sums.rest_log));
    const real forward = Likeness::settle(sums.forward + spoilt, peak.differences);
    const real reverse = Likeness::settle(sums.reverse + spoilt, peak.differences);
    row.emit(MUTUAL_INFORMATION, forward);
    row.emit(REVERSE_MUTUAL_INFORMATION, reverse);
    row.emit(PAIRWISE_KL, forward + reverse);
    if (row.writes && row.wants(PREDICTION)) {
        // Floats cannot rank the two best classes if they are as close as their errors.
        const bool close = SINGLE && peak.runner_up > peak.top * tie(row.job.member_count + 256);
        ((i64*)row.job.results[PREDICTION])[row.instance] =
            close || spoilt != 0 ? -1 : i64(peak.top_class);
        if (close) row.doubt();
    }
}

DEVICE void measure(Tile& tile) {
    real a[SLOTS] = {}, log_a[SLOTS];  // a is NaN in every slot if any member is no distribution
    Likeness likeness;
    tile.each_member(0, [&](int i) {
        const Softmax member(tile, i);
        const real share = member.scale() * weight_of(tile.job, i);
        EACH(j) a[j] = mul_add(member.exps[j], share, a[j]);
        likeness.see(i, member.z);
    });
    Peak peak = find_peak(tile, a);
    peak.differences = likeness.differs;
    Sums sums = {};
    EACH(j) {
        log_a[j] = log(a[j] < SMALLEST ? SMALLEST : a[j]);
        const real other = a[j] > DOMINANT ? 0 : a[j];
        sums.rest += other;
        sums.rest_log = mul_add(other, log_a[j], sums.rest_log);
        if (!tile.holds(j)) log_a[j] = -INF;
    }
    const bool divergences = tile.wants(MUTUAL_INFORMATION) ||
                             tile.wants(REVERSE_MUTUAL_INFORMATION) || tile.wants(PAIRWISE_KL);
    if (divergences || tile.wants(ARITHMETIC)) mend_faint(tile, a, log_a);
    if (tile.wants(ARITHMETIC)) emit_pool(tile, log_a);
    if (divergences) add_divergences(tile, a, log_a, sums);
    tile.add_up(sums.rest, sums.rest_log, sums.forward, sums.reverse, peak.differences);
    if (tile.whole()) {
        emit_all(tile, peak, sums);
    } else if (tile.writes) {
        tile.leave(0, {peak.top, peak.top_class, peak.runner_up, peak.differences});
        tile.leave(1, {sums.rest, sums.rest_log, sums.forward, sums.reverse});
    }
}

DEVICE Peak as_peak(Record r) { return {r.a, r.b, r.c, r.d}; }

DEVICE Record fold(const Job& job, const Record* chunks, int count, int record) {
    if (record == 1) return fold_sums(chunks + 1, count, job.records);
    Peak peak = as_peak(chunks[0]);
    for (int c = 1; c < count; ++c) {
        const Peak later = as_peak(chunks[c * job.records]);
        const bool swap = later.top * tie(job.member_count) > peak.top;
        const real runner_up =
            larger(larger(peak.runner_up, later.runner_up), smaller(peak.top, later.top));
        peak = {larger(peak.top, later.top), swap ? later.top_class : peak.top_class, runner_up,
                peak.differences + later.differences};
    }
    return {peak.top, peak.top_class, peak.runner_up, peak.differences};
}

DEVICE void conclude(const Row& row) {
    const Record sums = row.total(1);
    emit_all(row, as_peak(row.total(0)), {sums.a, sums.b, sums.c, sums.d});
}

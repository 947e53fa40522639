// The Brier score, or in the mode SQUARES the spherical one. Each is a squared distance from the
// one-hot label y: of s = p, and half that of the unit vector s = p / ‖p‖.
//
// Records: mean ‖sᵢ - y‖², mean ‖sᵢ - mean s‖², Σ mean s and the members' differences; then the
// centre's distance from y. The spherical centre needs the first record, so it waits for stage 1.

// The λ that makes mean s + λ a unit vector, given that ‖mean s‖² = 1 - spread.
DEVICE real lift_of(const Job& job, Record sums) {
    const real spread = Likeness::settle(sums.b, sums.d), total = sums.c;
    return spread / (total + sqrt(mul_add(spread, real(job.classes), total * total)));
}

DEVICE void emit_all(const Row& row, Record sums, real bias) {
    if (row.job.mode != SQUARES) {
        row.emit_loss(BRIER_ERROR, sums.a);
        row.emit_loss(BRIER_BIAS, bias);
        row.emit(BRIER_VARIANCE, Likeness::settle(sums.b, sums.d));
    } else {
        row.emit_loss(SPHERICAL_ERROR, sums.a * HALF);
        row.emit_loss(SPHERICAL_BIAS, bias * HALF);
        row.emit(SPHERICAL_VARIANCE, lift_of(row.job, sums));
    }
}

// Calls visit(i, s, z) with each member's vector and logits.
template <class Visit>
DEVICE void each_vector(Tile& tile, Visit visit) {
    tile.each_member(0, [&](int i) {
        Softmax member(tile, i, tile.job.mode == SQUARES ? SQUARES : PLAIN);
        real scale = member.scale();
        if (tile.job.mode == SQUARES) scale = scale * 0 + 1 / sqrt(member.moment);
        EACH(j) member.exps[j] *= scale;
        visit(i, member.exps, member.z);
    });
}

DEVICE void measure(Tile& tile) {
    const Job& job = tile.job;
    const int label = tile.label();
    real mean[SLOTS] = {};
    each_vector(tile, [&](int i, const real(&s)[SLOTS], const real(&)[SLOTS]) {
        EACH(j) mean[j] = mul_add(s[j], weight_of(job, i), mean[j]);
    });
    Record sums = {};
    if (job.stage == 0) {
        Likeness likeness;
        each_vector(tile, [&](int i, const real(&s)[SLOTS], const real(&z)[SLOTS]) {
            real off_target = 0, off_mean = 0;
            EACH(j) {
                const real miss = s[j] - (tile.class_of(j) == label), step = s[j] - mean[j];
                off_target = mul_add(miss, miss, off_target);
                off_mean = mul_add(step, step, off_mean);
            }
            sums.a = mul_add(off_target, weight_of(job, i), sums.a);
            sums.b = mul_add(off_mean, weight_of(job, i), sums.b);
            likeness.see(i, z);
        });
        EACH(j) sums.c += mean[j];
        sums.d = likeness.differs;
        tile.add_up(sums.a, sums.b, sums.c, sums.d);
    } else {
        sums = tile.total(0);
    }
    const bool lifted = job.mode == SQUARES && (tile.whole() || job.stage == 1);
    const real lift = lifted ? lift_of(job, sums) : 0;
    real bias = 0;
    EACH(j) {
        const real miss = tile.holds(j) ? (mean[j] + lift) - (tile.class_of(j) == label) : 0;
        bias = mul_add(miss, miss, bias);
    }
    tile.add_up(bias);
    if (lifted && tile.wants(SPHERICAL)) {
        const real norm = mul_add(lift, real(job.classes), sums.c);
        EACH(j) mean[j] = log((mean[j] + lift) / norm);
        tile.emit_classes(SPHERICAL, mean);
    }
    if (tile.whole()) {
        emit_all(tile, sums, bias);
    } else if (tile.writes) {
        tile.leave(0, job.stage == 0 || tile.chunk == 0 ? sums : Record{});  // totals count once
        tile.leave(1, {bias, 0, 0, 0});
    }
}

DEVICE Record fold(const Job& job, const Record* chunks, int count, int record) {
    return fold_sums(chunks + record, count, job.records);
}

DEVICE void conclude(const Row& row) { emit_all(row, row.total(0), row.total(1).a); }

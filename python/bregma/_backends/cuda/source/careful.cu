// Bregman Information and KL for any input, in double. The form is that of rust/kernels/careful.rs.
//
// KL(g‖p) is Σ g (eˣ - 1 - x) with x = ln(p / g). Far from 0, x comes from log-probabilities, which
// neither overflow nor mind masks. Near 0 it comes from steps between members that keep the
// rounding error of each subtraction.
//
// Records of stage 0: the summaries of the means that leave each member out, then the centre's.
// Of stage 1: each member's Terms and those of the mean without it, then 0, inf or NaN to add.

// A member's value relative to its top class, as a rounded number and the rounding error.
struct Relative {
    real high, low;
};

DEVICE Relative relative(const Tile& tile, const Softmax& member, int j) {
    const real z = member.stored[j];
    if (!tile.probs()) {
        const real high = z - member.max, taken = z - high;
        return {high, (z - (high + taken)) + (taken - member.max)};
    }
    const real scale = exp(-member.max), high = z * scale;
    const real lost = tile.binary() && j == 0 ? (1 - z) - member.stored[1] : 0;
    return {high, mul_add(z, scale, -high) + lost * scale};
}

DEVICE real exact_step(const Tile& tile, Relative first, Relative other) {
    const real step = (other.high - first.high) + (other.low - first.low);
    return tile.probs() ? log_or_nan(other.high / first.high, step / first.high) : step;
}

// What a thread knows of all members in its classes.
struct Pool {
    Relative first[SLOTS] = {};
    real mean[SLOTS] = {}, mean_step[SLOTS] = {};
    // Subtracting a mask from a sum would cancel, so the lowest member is kept apart.
    real lowest[SLOTS] = {}, others[SLOTS] = {};
    real share, spoilt = 0;

    DEVICE explicit Pool(Tile& tile) : share(HALF / real(tile.job.member_count - 1)) {
        const bool pair = tile.job.mode == PAIR;
        tile.each_member(0, [&](int i) {
            const Softmax member(tile, i);
            spoilt += member.scale() * 0;
            if (pair && i > 0) return;
            const real weight = pair ? 1 : weight_of(tile.job, i);
            EACH(j) {
                const real u = member.z[j] - member.max;
                mean[j] = mul_add(u, weight * HALF, mean[j]);
                others[j] += larger(lowest[j], u * share);
                lowest[j] = smaller(lowest[j], u * share);
                const Relative value = relative(tile, member, j);
                if (i == 0) first[j] = value;
                else
                    mean_step[j] = mul_add(exact_step(tile, first[j], value), weight, mean_step[j]);
            }
        });
        EACH(j) mean[j] = twice(mean[j]);
    }

    DEVICE void without(const Softmax& member, real (&row)[SLOTS]) const {
        EACH(j) {
            const real u = (member.z[j] - member.max) * share;
            row[j] = twice(u == lowest[j] || others[j] == -INF ? others[j]
                                                               : (others[j] - u) + lowest[j]);
        }
    }
};

// The sums of the terms of KL(g‖p) and of p - g.
struct Terms {
    real sum = 0, excess = 0;

    // `exact` is x from the steps.
    DEVICE void add(real log_g, real g, real log_p, real exact) {
        const bool near = fabs(exact) < NEAR_ZERO && fabs(log_p - log_g) < 1;
        const real p = exp(log_p), term = masked_kl_term(g, log_g, p, near ? exact : log_p - log_g);
        sum += term;
        excess += near ? mul_add(g, exact, term) : p - g;
    }

    // Σ(p - g) is the error common to all x, and it adds half its square to the sum.
    DEVICE real kl() const {
        const real kl = sum - excess * excess * HALF;
        return kl < sum * real(1e-13) ? 0 : kl;
    }
};

struct Means {
    real members = 0, left_out = 0;

    DEVICE void add(const Job& job, int member, Record sums) {
        const real weight = job.mode == PAIR ? member : weight_of(job, member);
        if (weight == 0) return;
        members = mul_add(Terms{sums.a, sums.b}.kl(), weight, members);
        left_out = mul_add(Terms{sums.c, sums.d}.kl(), weight, left_out);
    }

    DEVICE void emit(const Row& row, real exceptional) const {
        const bool ordinary = exceptional == 0;
        row.emit(BREGMAN_INFORMATION, ordinary ? members : exceptional);
        row.emit(KL_DIVERGENCE, ordinary ? members : exceptional);
        const real jackknife = mul_add(left_out, real(row.job.member_count - 1), members);
        row.emit(JACKKNIFE, ordinary ? jackknife : exceptional);
    }
};

DEVICE void measure(Tile& tile) {
    const Job& job = tile.job;
    const Pool pool(tile);
    const bool summarising = job.stage == 0, comparing = tile.whole() || job.stage == 1;
    real exps[SLOTS], log_g[SLOTS], g[SLOTS];
    const auto summarise = [&](const real(&row)[SLOTS], int record) {
        const Summary summary =
            summarising ? Summary::of(tile, row, exps) : Summary::from(tile.total(record));
        if (!comparing && tile.writes) tile.leave(record, summary.record());
        return summary;
    };
    const Summary centre = summarise(pool.mean, job.member_count);
    const real log_mass = centre.log_sum(), log_norm = centre.max + log_mass;
    EACH(j) {
        log_g[j] = (pool.mean[j] - centre.max) - log_mass;
        g[j] = exp(log_g[j]);
    }
    Means means;
    tile.each_member(0, [&](int i) {
        const Softmax member(tile, i);
        real row[SLOTS];
        pool.without(member, row);
        const Summary rest = tile.wants(JACKKNIFE) ? summarise(row, i) : Summary{};
        if (!comparing) {
            if (!tile.wants(JACKKNIFE) && tile.writes) tile.leave(i, Record{});
            return;
        }
        const real log_sum = member.log_sum(), rest_sum = rest.log_sum();
        Terms own, left_out;
        EACH(j) {
            const real step =
                exact_step(tile, pool.first[j], relative(tile, member, j)) - pool.mean_step[j];
            own.add(log_g[j], g[j], (member.z[j] - member.max) - log_sum,
                    step - (log_sum - log_norm));
            if (tile.wants(JACKKNIFE)) {
                const real exact = step * (-2 * pool.share) - ((rest.max + rest_sum) - log_norm);
                left_out.add(log_g[j], g[j], (row[j] - rest.max) - rest_sum, exact);
            }
        }
        tile.add_up(own.sum, own.excess, left_out.sum, left_out.excess);
        const Record sums = {own.sum, own.excess, left_out.sum, left_out.excess};
        if (tile.whole()) means.add(job, i, sums);
        else if (tile.writes) tile.leave(i, sums);
    });
    // The centre has no top class if the members have none in common.
    const real exceptional = pool.spoilt + (centre.max == -INF ? INF : 0);
    if (tile.whole()) means.emit(tile, exceptional);
    else if (comparing && tile.writes) tile.leave(job.member_count, {exceptional, 0, 0, 0});
}

DEVICE Record fold(const Job& job, const Record* chunks, int count, int record) {
    return job.stage == 0 ? Summary::fold(chunks + record, count, job.records)
                          : fold_sums(chunks + record, count, job.records);
}

DEVICE void conclude(const Row& row) {
    Means means;
    for (int i = 0; i < row.job.member_count; ++i) means.add(row.job, i, row.total(i));
    means.emit(row, row.total(row.job.member_count).a);
}

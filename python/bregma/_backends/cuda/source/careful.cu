// Bregman Information and KL for any input, in double. The form is that of rust/kernels/careful.rs.
//
// KL(g‖p) is Σ g (eˣ - 1 - x) with x = ln(p / g). Far from 0, x comes from log-probabilities, which
// neither overflow nor mind masks. Near 0 it comes from steps between members that keep the
// rounding error of each subtraction.

// A member's value relative to its top class, as a rounded number and the rounding error.
struct Relative {
    real high, low;
};

DEVICE Relative relative(const Softmax& member, int j) {
    const real z = member.stored[j];
    if (!PROBS) return {z - member.max, subtraction_error(z, member.max)};
    const real scale = exp(-member.max), high = z * scale;
    const real lost = BINARY && j == 0 ? (1 - z) - member.stored[1] : 0;
    return {high, mul_add(z, scale, -high) + lost * scale};
}

DEVICE real exact_step(Relative first, Relative other) {
    const real step = (other.high - first.high) + (other.low - first.low);
    return PROBS ? log_of_ratio(other.high / first.high, step / first.high) : step;
}

// What a thread knows of all members in its classes.
struct Centre {
    Relative first[SLOT_ROOM] = {};
    Slots mean = {}, mean_step = {};
    // Subtracting a mask from a sum would cancel, so the lowest member is kept apart.
    Slots lowest = {}, others = {};
    real share, spoilt = 0;

    DEVICE Centre(Tile& tile, const Norms& norms)
        : share(HALF / real(tile.job.count() - 1)) {
        tile.each_member(0, [&](int i) {
            const Softmax member(tile, norms, i);
            spoilt += member.scale * 0;
            if (PAIR && i > 0) return;
            const real weight = PAIR ? 1 : tile.job.weight(i);
            EACH(j) {
                const real u = member.z[j] - member.max;
                mean[j] = mul_add(u, weight * HALF, mean[j]);
                others[j] += larger(lowest[j], u * share);
                lowest[j] = smaller(lowest[j], u * share);
                const Relative value = relative(member, j);
                if (i == 0) first[j] = value;
                else mean_step[j] = mul_add(exact_step(first[j], value), weight, mean_step[j]);
            }
        });
        EACH(j) mean[j] = twice(mean[j]);
    }

    DEVICE void without(const Softmax& member, Slots& row) const {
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
        const bool near = fabs(exact) < HALF && fabs(log_p - log_g) < 1;
        const real p = exp(log_p), term = masked_kl_term(g, log_g, p, near ? exact : log_p - log_g);
        sum += term;
        excess += near ? mul_add(g, exact, term) : p - g;
    }

    DEVICE void gather() { add_lanes(sum, excess); }
    static DEVICE Terms joined(Terms a, Terms b) { return {a.sum + b.sum, a.excess + b.excess}; }

    // Σ(p - g) is the error common to all x, and it adds half its square to the sum.
    DEVICE real kl() const {
        const real kl = sum - excess * excess * HALF;
        return kl < sum * real(1e-13) ? 0 : kl;
    }
};

DEVICE void measure_carefully(Tile& tile, const Norms& norms) {
    const int members = tile.job.count();
    const bool jackknife = WANTED & JACKKNIFE;
    Summaries pooled(tile, 1), without(tile, jackknife * members);
    Summary pool, rest;  // of the centre, and of the mean without a member
    const auto add_pool = [&](const Centre& centre) {
        pooled.add(tile, 0, centre.mean, [&](int, Summary whole) { pool = whole; });
    };
    const auto add_rest = [&](int i, const Slots& row) {
        without.add(tile, i, row, [&](int, Summary whole) { rest = whole; });
    };
    if (LONG) {
        tile.each_chunk([&] {
            const Centre centre(tile, norms);
            add_pool(centre);
            if (!jackknife) return;
            tile.each_member<HELD_ROOM>(0, [&](int i) {
                Slots row;
                centre.without(Softmax(tile, norms, i), row);
                add_rest(i, row);
            });
        });
        pooled.merge(tile, [&](int, Summary whole) { pool = whole; });
        without.merge(tile, [](int, Summary) {});
    }

    PerMember<Terms> own(tile, members), left_out(tile, jackknife * members);
    real means[2] = {}, spoilt = 0;
    const auto into = [&](real& mean) {
        return [&](int i, Terms terms) {
            if (i >= PAIR) mean = mul_add(terms.kl(), PAIR ? 1 : tile.job.weight(i), mean);
        };
    };
    tile.each_chunk([&] {
        const Centre centre(tile, norms);
        if (!LONG) add_pool(centre);
        spoilt = centre.spoilt;
        const real log_mass = pool.log_sum(), log_norm = tempered(pool.max) + log_mass;
        Slots log_g, g;
        EACH(j) log_g[j] = tempered(centre.mean[j] - pool.max) - log_mass, g[j] = exp(log_g[j]);
        tile.each_member<HELD_ROOM>(PAIR, [&](int i) {
            const Softmax member(tile, norms, i);
            Slots steps, row;
            EACH(j) {
                const real step = exact_step(centre.first[j], relative(member, j));
                steps[j] = tempered(step - centre.mean_step[j]);
            }
            const real log_sum = member.log_sum;
            const auto compare = [&](Terms& terms) {
                EACH(j) terms.add(log_g[j], g[j], member.log_probability(j),
                                  steps[j] - (log_sum - log_norm));
            };
            own.add_with(tile, i, compare, into(means[0]));
            if (!jackknife) return;
            centre.without(member, row);
            if (LONG) rest = without[i];
            else add_rest(i, row);
            const real rest_sum = rest.log_sum();
            const real shift = (tempered(rest.max) + rest_sum) - log_norm;
            const auto compare_rest = [&](Terms& terms) {
                EACH(j) terms.add(log_g[j], g[j], tempered(row[j] - rest.max) - rest_sum,
                                  steps[j] * (-2 * centre.share) - shift);
            };
            left_out.add_with(tile, i, compare_rest, into(means[1]));
        });
    });
    own.merge(tile, into(means[0]));
    left_out.merge(tile, into(means[1]));
    // The centre has no top class if the members have none in common.
    const real exceptional = spoilt + (pool.max == -INF ? INF : 0);
    if (exceptional == 0) emit_divergences(tile, means[0], means[1]);
    else emit_divergences(tile, exceptional, exceptional);
}

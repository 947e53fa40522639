// The gradient of the OBJECTIVE by the logits. The form is that of rust/kernels/gradient, which
// explains it: each member's gradient is t - c p, for its probabilities p, some terms t that do not
// cancel, and the correction c = Σ t.
//
// A short row finds all of that in registers. A long row in float starts from the normalisers that
// the forward pass saved, and is read once, or twice if its entries show that c was too far off.

#define CORRECTED (OBJECTIVE & ~(LOGSUMEXP | LOG_ERROR))
#define OF_PAIR (OBJECTIVE & (KL_DIVERGENCE | MUTUAL_INFORMATION))
#define OF_ENSEMBLE (OBJECTIVE == BREGMAN_INFORMATION)

constexpr real LIFT = 0x1p40;  // entries are squared times this, so that those down to 1e-30 count
constexpr real NOISE = 32 * ROUNDING;  // of a sum of entries, at the size of their magnitudes

// Sums over one member's entries, before any factor.
struct Residual {
    real sum = 0, magnitudes = 0, squares = 0;
    real concentration = 0;  // Σ p²

    DEVICE void add(const Slots& entries, const Slots& p) {
        real chunk = 0;
        EACH(j) {
            chunk += entries[j], magnitudes += fabs(entries[j]);
            squares = mul_add(entries[j] * LIFT, entries[j] * LIFT, squares);
            concentration = mul_add(p[j], p[j], concentration);
        }
        sum += chunk;
    }

    DEVICE void gather() { add_lanes(sum, magnitudes, squares, concentration); }

    static DEVICE Residual joined(Residual a, Residual b) {
        return {a.sum + b.sum, a.magnitudes + b.magnitudes, a.squares + b.squares,
                a.concentration + b.concentration};
    }
};

// Whether all members' entries are within the promised accuracy.
struct Verdict {
    real slack = INF;  // the least that any member has to spare
    real others = 0;   // what Bregman Information's pool adds to each error; NaN for any overflow

    DEVICE void add(const Residual& own, real correction, real weight) {
        const real norm = sqrt(own.squares) * (1 / LIFT);
        const real miss = mul_add(own.magnitudes + fabs(correction), NOISE, fabs(own.sum));
        const real allowed = mul_add(norm, real(0.7) * TOLERANCE, real(0.5e-30));
        const real spare = mul_add(-miss, sqrt(own.concentration), allowed);
        slack = smaller(slack, spare);
        others += mul_add(spare, 0, OF_ENSEMBLE ? norm * weight * NOISE : 0);
    }

    DEVICE bool passes() const { return others <= slack; }
};

// What a member's terms are measured from.
struct Anchor {
    real shift;     // its log_sum less the first member's, with all its digits
    real opposite;  // in a pair, the other's logit at this one's top class, or the other's level
    real correction;
};

// The step from another row's logit to a member's own, less that from `opposite` to `level`. Each
// subtraction keeps its rounding error, so the rows may lie at any levels.
DEVICE real exact_step(real own, real other, real level, real opposite) {
    return ((own - other) - (level - opposite)) +
           (subtraction_error(own, other) - subtraction_error(level, opposite));
}

// a - b, given also x = ln(a / b), which near 0 holds more digits. x may be NaN.
DEVICE real difference(real a, real b, real x) {
    const real near = b * (x + exp2_series(x * LOG2_E));
    return fabs(x) < LN_2 ? near : a - b;
}

DEVICE void store_gradient(const Job& job, int member, i64 index, real value) {
    const int kind = ROUTE == VALUES ? int(job.word(job.layout(member))) : KIND;
    void* const base = job.gradient(member);
    if (kind == F16) ((unsigned short*)base)[index] = float_to_half(float(value));
    else if (kind == BF16) ((unsigned short*)base)[index] = float_to_bfloat16(float(value));
    else if (SINGLE || kind == F32) ((float*)base)[index] = float(value);
    else ((double*)base)[index] = double(value);
}

class Backward {
    Tile& tile;
    const Job& job;
    Norms norms;
    Records<Anchor> anchors;
    Verdict verdict;
    const bool active;  // whether this thread's row is to be stored
    bool writing = true;
    real factor;  // of every entry; NaN if a member is broken
    // The level and log_sum of the members' mean logits, and their Bregman Information.
    real centre_max = 0, centre_log_sum = 0, information = 0;

  public:
    DEVICE Backward(Tile& tile)
        : tile(tile), job(tile.job), norms(tile, job.count()), anchors(tile, job.count()),
          active(__shfl_sync(WARP, LONG || tile.emits(GRADIENT), 0, LANES)),
          factor(tempered(tile.upstream())) {}

    DEVICE void run() {
        if (LONG && SINGLE) load();
        if (LONG && !SINGLE) find();
        const unsigned claimed = tile.claimed;
        bool last = !LONG || !CORRECTED;
        writing = last || (SINGLE && OBJECTIVE != MUTUAL_INFORMATION);
        ROLLED for (;; last = writing = true, tile.claimed = claimed, verdict = {}) {
            PerMember<Residual> residuals(tile, bool(CORRECTED) * job.count());
            tile.each_chunk([&] { add_chunk(residuals); });
            residuals.merge(tile, [&](int i, const Residual& residual) {
                verdict.add(residual, anchors[i].correction, job.weight(i));
            });
            if (last || (writing && verdict.passes())) break;
            for_each_record([&](int i) { anchors.states[i].correction += residuals[i].sum; });
        }
        // Float rounds deep mean logits too coarsely, and has no range for a mixture's tiny weight.
        const bool suits = OBJECTIVE == MUTUAL_INFORMATION ? job.weight(1) > real(1e-6)
                                                           : information < 30;
        const bool sure = !SINGLE || (verdict.passes() && suits);
        if (!sure) tile.doubt();
        tile.emit(GRADIENT, sure ? 0 : NOT_A_NUMBER);
    }

  private:
    // Lets one thread change each member's records, while no other reads them.
    template <class Change>
    DEVICE void for_each_record(Change change) {
        __syncthreads();
        ROLLED for (int i = threadIdx.x; i < job.count(); i += 32 * WARPS) change(i);
        __syncthreads();
    }

    // The mean of the members' log_sum. It also spoils the factor if one of those is NaN.
    DEVICE real mean_log_sum() {
        real mean = 0;
        ROLLED for (int i = 0; i < job.count(); ++i) {
            mean = mul_add(norms[i].log_sum, job.weight(i), mean);
        }
        factor = mul_add(mean, 0, factor);
        return mean;
    }

    DEVICE void load() {
        const float* saved = &tile.result<float>(NORMALISERS, 3 * tile.instance * job.count());
        const real value = saved[2];
        for_each_record([&](int i) {
            const real level = saved[3 * i], log_sum = saved[3 * i + 1];
            const real correction = OBJECTIVE == EXPECTED_ENTROPY          ? value - log_sum
                                    : OBJECTIVE == KL_DIVERGENCE && i == 0 ? value - real(saved[5])
                                                                           : 0;
            norms.states[i] = {level, log_sum, fast_exp(-log_sum)};
            anchors.states[i] = {i ? saved[3 * i + 2] : 0, saved[OF_PAIR ? 3 - 3 * i : 0], correction};
        });
        const real mean = mean_log_sum();
        if (OF_ENSEMBLE) centre_log_sum = mean - value, information = value;
        // What the forward pass could not vouch for is left to the retry.
        if (CORRECTED) information = mul_add(value, 0, information);
    }

    // Reads a long row for what `load` would give.
    DEVICE void find() {
        Summaries summaries(tile, job.count());
        PerMember<Top> tops(tile, OF_PAIR ? 2 : 0);
        tile.each_chunk([&] {
            tile.each_member<HELD_ROOM>(0, [&](int i) {
                const Values values(tile, i);
                summaries.add(tile, i, values.z, UNSEEN);
                if (OF_PAIR) tops.add(tile, i, values.z, UNSEEN);
            });
        });
        summaries.merge(tile, UNSEEN), tops.merge(tile, UNSEEN);
        for_each_record([&](int i) {
            norms.states[i] = Norm::of(summaries[i]);
            anchors.states[i] = {summaries[i].log_sum() - summaries[0].log_sum(),
                                 OF_PAIR ? tile.fetch(1 - i, tops[i].index) : 0, 0};
        });
        const real mean = mean_log_sum();
        if (!OF_ENSEMBLE) return;
        Summaries pooled(tile, 1);
        tile.each_chunk([&] {
            Slots logits;
            mean_logits(tile, norms, logits, UNSEEN);
            pooled.add(tile, 0, logits, UNSEEN);
        });
        pooled.merge(tile, [&](int, const Summary& pool) { set_centre(pool, mean); });
    }

    // The correction makes up for any small error of the information. Identical members must give 0.
    DEVICE void set_centre(const Summary& pool, real mean_log_sum) {
        centre_max = pool.max, centre_log_sum = pool.log_sum();
        information = (mean_log_sum - centre_log_sum) - tempered(centre_max);
        if (information < 64 * ROUNDING * mean_log_sum) information = 0;
    }

    DEVICE void add_chunk(PerMember<Residual>& residuals) {
        if (OF_ENSEMBLE) return add_ensemble(residuals);
        const Softmax first(tile, norms, 0);
        Slots t;
        if (!OF_PAIR) {
            terms_alone(first, t);
            return finish(residuals, 0, first, t);
        }
        const Softmax second(tile, norms, 1);
        if (!LONG) factor = mul_add(first.log_sum + second.log_sum, 0, factor);
        if (WRITTEN & 1) terms_of_pair(0, first, second, t), finish(residuals, 0, first, t);
        if (WRITTEN & 2) terms_of_pair(1, second, first, t), finish(residuals, 1, second, t);
    }

    DEVICE void terms_alone(const Softmax& own, Slots& t) const {
        real at_label = 0;
        if (OBJECTIVE == LOG_ERROR) {
            const real log = tempered(tile.fetch(0, tile.label()) - own.max) - own.log_sum;
            at_label = difference(fast_exp(log), 1, log);
        }
        EACH(j) {
            t[j] = own.probability(j);
            if (OBJECTIVE == EXPECTED_ENTROPY) t[j] *= smaller(-own.gap(j), LARGEST);
            if (OBJECTIVE == LOG_ERROR && tile.start + tile.class_of(j) == tile.label())
                t[j] = at_label;
        }
    }

    DEVICE void terms_of_pair(int i, const Softmax& own, const Softmax& other, Slots& t) const {
        if (OBJECTIVE == KL_DIVERGENCE && i == 1) {
            const real shift = LONG ? anchors[1].shift : own.log_sum - other.log_sum;
            EACH(j) {
                const real x = tempered(exact_step(own.z[j], other.z[j], own.max, other.max)) - shift;
                t[j] = difference(own.probability(j), other.probability(j), x);
            }
            return;
        }
        const real opposite =
            LONG ? anchors[i].opposite : pick(tile, other.z, first_class(tile, own.z, own.max));
        // The odds that a Jensen-Shannon mixture drew a class from the other member.
        const real prior = log(job.weight(1 - i) / job.weight(i)) + (own.log_sum - other.log_sum);
        const auto odds = [&](real gap, real other_gap) {
            return fast_exp(smaller((other_gap - gap) + prior, EXP_RANGE));
        };
        const real at_top = odds(0, tempered(opposite - other.max)), unit = 1 / (at_top + 1);
        EACH(j) {
            const real p = own.probability(j);
            const real d = tempered(exact_step(own.z[j], other.z[j], own.max, opposite));
            if (OBJECTIVE == MUTUAL_INFORMATION) {
                const real r = odds(own.gap(j), other.gap(j));
                t[j] = -p * precise_log(mul_add(r, unit, unit), difference(r, at_top, -d) * unit);
                continue;
            }
            t[j] = p == 0 ? 0 : p * d;
            // Against a mask, a class counts even if its probability is too small for a float.
            if (p == 0 && !(fabs(d) < real(1e6)) && own.gap(j) > -INF) {
                const real size = exp(own.log_probability(j) + log(fabs(d)));
                t[j] = d < 0 ? -size : size;
            }
        }
    }

    // With g the geometric pool, ln(pᵢ / g) is a member's step less the mean step, and a constant.
    DEVICE void add_ensemble(PerMember<Residual>& residuals) {
        Slots first = {}, g, mean_steps = {};
        real first_max = 0, first_log_sum = 0, log_sum = 0, mean_shift = 0, total = 0;
        const auto step_of = [&](int i, const Softmax& member, int j) {
            return i ? exact_step(member.z[j], first[j], member.max, first_max) : 0;
        };
        const auto shift_of = [&](int i, const Softmax& member) {
            return LONG ? anchors[i].shift : member.log_sum - first_log_sum;
        };
        mean_logits(tile, norms, g, [&](int i, const Softmax& member) {
            if (i == 0) first_max = member.max, first_log_sum = member.log_sum;
            // Equal weights count as 1, so that a member just between others has exactly their mean.
            const real weight = WEIGHTED ? job.weight(i) : 1;
            EACH(j) {
                if (i == 0) first[j] = member.z[j];
                else mean_steps[j] = mul_add(step_of(i, member, j), weight, mean_steps[j]);
            }
            total += weight;
            log_sum = mul_add(member.log_sum, job.weight(i), log_sum);
            mean_shift = mul_add(shift_of(i, member), job.weight(i), mean_shift);
        });
        if (!LONG) {
            Summary pool;
            pool.add(tile, g), pool.gather();
            set_centre(pool, log_sum);
        }
        EACH(j) {
            g[j] = fast_exp(tempered(g[j] - centre_max) - centre_log_sum);
            mean_steps[j] = quotient(mean_steps[j], total);
        }
        // Where the members have no class in common under huge masks, steps would cancel.
        const real pool_shift = information < real(1e4) ? mean_shift - information : NOT_A_NUMBER;
        tile.each_member<HELD_ROOM>(0, [&](int i) {
            const Softmax member(tile, norms, i);
            const real shift = shift_of(i, member) - pool_shift;
            Slots t;
            EACH(j) {
                const real x = tempered(step_of(i, member, j) - mean_steps[j]) - shift;
                t[j] = difference(member.probability(j), g[j], x);
            }
            finish(residuals, i, member, t);
        });
    }

    // Turns a member's terms into its entries, and stores those.
    DEVICE void finish(PerMember<Residual>& residuals, int i, const Softmax& member, Slots& t) {
        if (CORRECTED) {
            real correction = 0;
            Slots p;
            EACH(j) correction += t[j], p[j] = member.probability(j);
            correction = LONG ? anchors[i].correction : over_lanes(correction, SUM);
            EACH(j) t[j] = mul_add(-correction, p[j], t[j]);
            residuals.add_with(
                tile, i, [&](Residual& residual) { residual.add(t, p); },
                [&](int, const Residual& whole) { verdict.add(whole, correction, job.weight(i)); });
        }
        if (!(writing && active && job.gradient(i))) return;
        const real scale = OBJECTIVE == KL_DIVERGENCE ? factor : factor * job.weight(i);
        const i64 start = tile.instance * job.width() + (tile.start + tile.lane - BINARY);
        EACH(j) {
            // The first class of a binary row is not stored.
            if (tile.holds(j) && !(BINARY && j == 0))
                store_gradient(job, i, start + j * LANES, member.z[j] == -INF ? 0 : t[j] * scale);
        }
    }
};

// Gives the rows that do not count a gradient of 0, without reading them.
DEVICE void clear_masked(const Tile& tile) {
    const Job& job = tile.job;
    if (LONG && job.counts(tile.first)) return;
    ROLLED for (int i = 0; i < job.count(); ++i) {
        const i64 size = job.gradient(i) ? tile.rows * job.width() : 0;
        for (i64 k = threadIdx.x; k < size; k += 32 * WARPS) {
            if (LONG || !job.counts(tile.first + int(k) / int(job.width())))
                store_gradient(job, i, tile.first * job.width() + k, 0);
        }
    }
}

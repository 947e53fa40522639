// The arithmetic pool a = mean pᵢ: its logarithm, entropy and top class, and the divergences
// between it and the members, as sums of non-negative terms.

constexpr i64 FORWARD_OUTPUTS = MUTUAL_INFORMATION | PAIRWISE_KL;
constexpr i64 REVERSE_OUTPUTS = REVERSE_MUTUAL_INFORMATION | PAIRWISE_KL;
#define POOL_OUTPUTS                                  \
    (ARITHMETIC | FORWARD_OUTPUTS | REVERSE_OUTPUTS | \
     (ALONE ? 0 : ENTROPY | CONFIDENCE | PREDICTION))

// A class with more than this is kept out of the sums, which then hold the digits of 1 - a.
constexpr real DOMINANT = 0.625;
// A class with less may have lost terms to underflow.
constexpr real FAINT = 4 * SMALLEST / ROUNDING;

class ArithmeticPool {
    Tile& tile;
    const Norms& norms;
    real rest = 0, rest_log = 0;    // Σ a and Σ a ln a
    real forward = 0, reverse = 0;  // mean KL(pᵢ‖a) and mean KL(a‖pᵢ)
    real top = 0, runner_up = 0;
    Class top_class = 0;
    Likeness likeness;

  public:
    DEVICE ArithmeticPool(Tile& tile, const Norms& norms)
        : tile(tile), norms(norms) {}

    // Also calls see(i, summary) for each member, since a short row's summaries are made here.
    template <class See>
    DEVICE void add_chunk(See see) {
        Slots a = {}, log_a;  // a is NaN in every slot if any member is no distribution
        Slots lost = {};      // by rounding; only the pool's own logarithms need it
        tile.each_member(0, [&](int i) {
            const Softmax member(tile, norms, i);
            const real share = member.scale * tile.job.weight(i);
            EACH(j) add_product(member.exps[j], share, a[j], lost[j]);
            likeness.see(i, member.z);
            see(i, member.summary);
        });
        real sum = 0, sum_log = 0;
        int slot = -1;
        EACH(j) {
            log_a[j] = fast_log(larger(a[j], SMALLEST));
            const real other = a[j] > DOMINANT ? 0 : a[j];
            sum += other, sum_log = mul_add(other, log_a[j], sum_log);
            // Rounding must not put a later class before an equal one.
            if (a[j] * tie(0) > top) slot = j;
            runner_up = larger(runner_up, smaller(top, a[j])), top = larger(top, a[j]);
        }
        rest += sum, rest_log += sum_log;
        if (slot >= 0) top_class = tile.start + tile.class_of(slot);
        if (WANTED & (FORWARD_OUTPUTS | REVERSE_OUTPUTS | ARITHMETIC)) compare(a, log_a, lost);
    }

    DEVICE void emit() {
        real differences = likeness.differs;
        add_row(rest);
        if (WANTED & ENTROPY) add_row(rest_log);
        if (WANTED & FORWARD_OUTPUTS) add_row(forward);
        if (WANTED & REVERSE_OUTPUTS) add_row(reverse);
        if (WANTED & (FORWARD_OUTPUTS | REVERSE_OUTPUTS)) add_row(differences);
        const real spoilt = rest * 0, peak = over_row(top, MOST);
        forward = Likeness::settle(forward + spoilt, differences);
        reverse = Likeness::settle(reverse + spoilt, differences);
        tile.emit(MUTUAL_INFORMATION, forward);
        tile.emit(REVERSE_MUTUAL_INFORMATION, reverse);
        tile.emit(PAIRWISE_KL, forward + reverse);
        if (ALONE) return;
        const bool dominant = peak > DOMINANT;
        tile.emit_confidence(peak + spoilt, dominant ? rest : 1);
        tile.emit(ENTROPY, 0 - mul_add(peak, dominant ? log_1p(-rest) : spoilt, rest_log));
        if (!(WANTED & PREDICTION)) return;
        const Class first =
            over_row(top >= peak * tie(0) ? top_class : Class(tile.job.classes), LEAST);
        // Floats cannot rank the two best classes if they are as close as their errors.
        const real second = over_row(top_class == first && top >= peak ? runner_up : top, MOST);
        const bool close = SINGLE && second > peak * tie(256);
        tile.emit_prediction(close || spoilt != 0 ? -1 : first);
        if (close) tile.doubt();
    }

  private:
    // Pooled probabilities closer than this factor may be in either order.
    DEVICE real tie(int ulps) const { return 1 - real(16 + tile.job.count() + ulps) * ROUNDING; }

    DEVICE void compare(const Slots& a, const Slots& floored, const Slots& lost) {
        Slots log_a;
        EACH(j) log_a[j] = tile.holds(j) ? floored[j] : -INF;
        if (WANTED & (REVERSE_OUTPUTS | ARITHMETIC)) mend_faint(a, log_a);
        if (WANTED & ARITHMETIC) emit_pool(a, log_a, lost);
        if (!(WANTED & (FORWARD_OUTPUTS | REVERSE_OUTPUTS))) return;
        real forwards = 0, reverses = 0;
        tile.each_member(0, [&](int i) {
            const Softmax member(tile, norms, i);
            real from = 0, to = 0;
            EACH(j) {
                const real p = member.probability(j), u = member.gap(j);
                // The floor keeps x finite where p is 0.
                from += kl_term(p, a[j], (floored[j] - larger(u, -2 * EXP_RANGE)) + member.log_sum);
                if (WANTED & REVERSE_OUTPUTS)
                    to += masked_kl_term(a[j], log_a[j], p, (u - log_a[j]) - member.log_sum);
            }
            forwards = mul_add(from, tile.job.weight(i), forwards);
            reverses = mul_add(to, tile.job.weight(i), reverses);
        });
        forward += forwards, reverse += reverses;
    }

    // Replaces ln a where a is so small that terms may have underflowed.
    DEVICE void mend_faint(const Slots& a, Slots& log_a) {
        bool faint = false;
        EACH(j) faint |= a[j] < FAINT && tile.holds(j);
        if (!__any_sync(WARP, faint)) return;
        Slots most, sum = {};
        EACH(j) most[j] = -INF;
        tile.each_member(0, [&](int i) {
            const Softmax member(tile, norms, i);
            const real weight = tile.job.weight(i);
            EACH(j) {
                const real log_p = member.log_probability(j);
                const real ratio = log_p == -INF ? 0 : fast_exp(-fabs(log_p - most[j]));
                sum[j] = log_p > most[j] ? mul_add(sum[j], ratio, weight)
                                         : mul_add(weight, ratio, sum[j]);
                most[j] = larger(most[j], log_p);
            }
        });
        EACH(j) log_a[j] = a[j] < FAINT ? most[j] + fast_log(sum[j]) : log_a[j];
    }

    DEVICE void emit_pool(const Slots& a, const Slots& log_a, const Slots& lost) {
        Slots logs;
        EACH(j) logs[j] = log_a[j] + (a[j] < FAINT ? 0 : lost[j] / a[j]);
        // Rounding may leave a just above 1, and the floor under a has dropped any NaN.
        EACH(j) logs[j] = smaller(logs[j], 0) + rest * 0;
        if (ALONE) {
            const Softmax only(tile, norms, 0);
            EACH(j) logs[j] = only.log_probability(j);
        }
        tile.emit_classes(ARITHMETIC, logs);
    }
};

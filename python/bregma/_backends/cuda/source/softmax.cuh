// One softmax row in a few numbers.

constexpr i64 SPHERICAL_OUTPUTS = SPHERICAL | SPHERICAL_ERROR | SPHERICAL_BIAS | SPHERICAL_VARIANCE;
#define ALONE (HELD == 1)  // so that the pool is the member

// With u = tempered(z - max), the row's probabilities are eᵘ / (1 + rest). The top classes are counted apart,
// so that a confident row loses no digits to the 1. The lanes share one maximum.
struct Summary {
    real max = -INF;
    real tops = 0;     // the classes at the maximum
    real lower = 0;    // Σ eᵘ over the others; NaN if the row holds NaN
    real moment = 0;   // Σ u eᵘ, in bits, for the entropy
    real squares = 0;  // Σ e²ᵘ, for the spherical score

    // Adds a thread's logits, and leaves their eᵘ in `exps`.
    DEVICE void add(const Slots& z, Slots& exps) {
        const real top = largest(z);
        if (LONG && HELD && __all_sync(WARP, top < max)) return sum<false>(z, exps);
        if (LONG) raise_to(larger(max, over_lanes(top, MOST)));
        else max = over_lanes(top, MOST);
        sum<true>(z, exps);
    }

    DEVICE void add(const Tile&, const Slots& z) {
        Slots exps;
        add(z, exps);
    }

    DEVICE void gather() { add_lanes(tops, lower, moment, squares); }

    static DEVICE Summary joined(Summary a, Summary b) {
        const real max = larger(a.max, b.max);
        a.raise_to(max), b.raise_to(max);
        a.tops += b.tops, a.lower += b.lower, a.moment += b.moment, a.squares += b.squares;
        return a;
    }

    DEVICE real rest() const { return lower + (tops - 1); }

    // These are NaN unless the row is a distribution.
    DEVICE real log_sum() const { return log_1p(mul_add(max, 0, rest())); }
    DEVICE real scale() const { return quotient(real(1), mul_add(max, 0, lower + tops)); }
    DEVICE real entropy() const { return mul_add(moment * -LN_2, scale(), log_sum()); }
    DEVICE real loss(real at_label) const { return tempered(max - at_label) + log_sum(); }

    DEVICE void raise_to(real top) {
        if (!(top > max)) return;
        const real drop = smaller((top - max) * tempered(LOG2_E), LARGEST), factor = exp2(-drop);
        lower = (lower + tops) * factor;
        moment = mul_add(-drop, lower, moment * factor);
        squares *= factor * factor;
        max = top, tops = 0;
    }

    // A chunk is summed on its own first, so that long sums round less.
    template <bool AT_TOP>
    DEVICE void sum(const Slots& z, Slots& exps) {
        const real level = AT_TOP ? larger(max, -LARGEST) : max;  // or a masked row would give NaN
        Summary chunk;
        EACH(j) {
            const real u = (z[j] - level) * tempered(LOG2_E);
            exps[j] = exp2(u);
            if (AT_TOP && z[j] == max) tops += 1;
            else chunk.lower += exps[j];
            chunk.moment = mul_add(larger(u, -2000), exps[j], chunk.moment);
            chunk.squares = mul_add(exps[j], exps[j], chunk.squares);
        }
        lower = LONG ? lower + chunk.lower : chunk.lower;
        if (WANTED & (EXPECTED_ENTROPY | (ALONE ? ENTROPY : 0))) moment += chunk.moment;
        if (WANTED & SPHERICAL_OUTPUTS) squares += chunk.squares;
    }
};

using Summaries = PerMember<Summary>;

DEVICE real logit_of(real stored) { return PROBS ? log_any(stored) : stored; }

// A thread's classes of one member.
struct Values {
    Slots stored;
    Slots z;  // as logits

    DEVICE Values(const Tile& tile, int member) {
        tile.read(member, stored);
        EACH(j) z[j] = logit_of(stored[j]);
    }
};

// What it takes to turn a member's logits into probabilities, or into a vector of length 1.
struct Norm {
    real max, log_sum, scale, squares;

    static DEVICE Norm of(const Summary& whole) {
        return {whole.max, whole.log_sum(), whole.scale(), whole.squares};
    }
};

using Norms = Records<Norm>;

// Values with their norm. A long row looks it up, and a short one makes a summary on the way.
struct Softmax : Values, Norm {
    Slots exps;
    Summary summary;

    DEVICE Softmax(const Tile& tile, const Norms& norms, int member) : Values(tile, member) {
        Norm& norm = *this;
        if (LONG) {
            norm = norms[member];
            EACH(j) exps[j] = exp2((z[j] - max) * tempered(LOG2_E));
        } else {
            summary.add(z, exps);
            summary.gather();
            norm = Norm::of(summary);
        }
    }

    DEVICE real gap(int j) const { return tempered(z[j] - max); }
    DEVICE real probability(int j) const { return exps[j] * scale; }
    DEVICE real log_probability(int j) const { return gap(j) - log_sum; }
};

// Whether members differ. Identical ones must give exactly 0, which rounding would spoil.
struct Likeness {
    Slots first;
    bool differs = false;

    DEVICE void see(int member, const Slots& z) {
        EACH(j) {
            if (member == 0) first[j] = z[j];
            else differs |= z[j] != first[j];
        }
    }

    // `value`, which is never negative, or 0 if there were no differences. NaN stays.
    static DEVICE real settle(real value, real differences) {
        return value < 0 || (differences == 0 && value == value) ? 0 : value;
    }
};

// One softmax row in a few numbers.

// With u = z - max, the row's probabilities are eᵘ / (1 + rest). The top class is kept out of
// `rest`, so that a confident row loses no digits to the 1.
struct Summary {
    real max;
    real rest;      // Σ eᵘ over all classes but one top class; NaN if the row holds NaN
    real moment;    // as the job's Mode says
    real at_label;  // z there

    static DEVICE Summary from(Record r) { return {r.a, r.b, r.c, r.d}; }
    DEVICE Record record() const { return {max, rest, moment, at_label}; }

    // Summarises the tile's part of a row, and leaves eᵘ in `exps`.
    static DEVICE Summary of(const Tile& tile, const real (&z)[SLOTS], real (&exps)[SLOTS],
                             int mode = PLAIN) {
        real max = z[0], rest = 0, tops = 0, moment = 0;
        EACH(j) max = larger(max, z[j]);
        max = tile.largest(max);
        EACH(j) {
            // Comparing z and not u counts an infinite maximum as a top class too.
            const bool top = z[j] == max;
            exps[j] = exp(top ? 0 : z[j] - max);
            (top ? tops : rest) += exps[j];
        }
        tile.add_up(rest, tops);
        if (mode == MOMENTS) {
            EACH(j)
                moment = mul_add(z[j] == max ? 0 : smaller(max - z[j], LARGEST), exps[j], moment);
        } else if (mode == SQUARES) {
            EACH(j) moment = mul_add(exps[j], exps[j], moment);
        }
        if (mode == MOMENTS || mode == SQUARES) tile.add_up(moment);
        return {max, rest + (tops - 1), moment, 0};
    }

    DEVICE void note_label(const Tile& tile, const real (&z)[SLOTS], int label) {
        const real value = tile.pick(z, label);
        at_label = label < 0 ? 0 : value;
    }

    // The summary of `count` ranges of a row, whose records are `stride` apart.
    static DEVICE Record fold(const Record* records, int count, int stride, int mode = PLAIN) {
        Summary total = from(records[0]);
        for (int c = 1; c < count; ++c) {
            const Summary other = from(records[i64(c) * stride]);
            const bool swap = other.max > total.max;
            const Summary high = swap ? other : total, low = swap ? total : other;
            const real drop = high.max == low.max ? 0 : smaller(high.max - low.max, LARGEST);
            const real factor = exp(-drop), mass = (low.rest + 1) * factor;
            const real moment = mode == SQUARES ? low.moment * factor * factor
                                                : mul_add(low.moment, factor, mass * drop);
            total = {high.max, high.rest + mass, high.moment + moment,
                     high.at_label + low.at_label};
        }
        return total.record();
    }

    // These are NaN unless the row is a distribution.
    DEVICE real log_sum() const { return is_finite(max) ? log1p(rest) : NOT_A_NUMBER; }
    DEVICE real scale() const { return is_finite(max) ? 1 / (rest + 1) : NOT_A_NUMBER; }
    DEVICE real cross_entropy() const { return (max - at_label) + log_sum(); }
};

// A thread's classes of one member.
struct Values {
    real stored[SLOTS];
    real z[SLOTS];  // as logits

    DEVICE Values(const Tile& tile, int member) {
        tile.read_padded(member, stored);
        EACH(j) z[j] = stored[j];
        if (tile.probs()) {
            EACH(j) z[j] = log_any(stored[j]);
        }
    }
};

// The same with the summary of the whole row: worked out if the tile holds it, and else looked up.
struct Softmax : Values, Summary {
    real exps[SLOTS];

    DEVICE Softmax(const Tile& tile, int member, int mode = PLAIN) : Values(tile, member) {
        Summary& summary = *this;
        if (tile.whole()) {
            summary = of(tile, z, exps, mode);
        } else {
            summary = from(tile.job.summaries[i64(tile.number) * tile.job.member_count + member]);
            EACH(j) exps[j] = exp(z[j] - max);
        }
    }
};

// Whether members differ. Identical ones must give exactly 0, which rounding would spoil.
struct Likeness {
    real first[SLOTS] = {};
    bool differs = false;

    DEVICE void see(int member, const real (&z)[SLOTS]) {
        EACH(j) {
            if (member == 0) first[j] = z[j];
            differs |= z[j] != first[j];
        }
    }

    // `value`, which is never negative, or 0 if there were no differences. NaN stays.
    static DEVICE real settle(real value, real differences) {
        return value < 0 || (differences == 0 && value == value) ? 0 : value;
    }
};

// Means of logits are summed in halves, which keeps masks of `finfo.min` from rounding to -inf.
DEVICE real twice(real half) { return half > -INF ? larger(half * 2, -LARGEST) : half; }

// The sum of `count` records that are `stride` apart.
DEVICE Record fold_sums(const Record* records, int count, int stride) {
    Record total = records[0];
    for (int c = 1; c < count; ++c) total = total + records[i64(c) * stride];
    return total;
}

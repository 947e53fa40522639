// What follows from each member alone.

constexpr i64 LOSS_OUTPUTS = LOG_ERROR | REFERENCE_LOSS | CANDIDATE_LOSS;
#define TOP_OUTPUTS (AGREEMENT | (ALONE ? PREDICTION : 0))
#define SUMMARY_OUTPUTS \
    (LOGSUMEXP | EXPECTED_ENTROPY | LOSS_OUTPUTS | TOP_OUTPUTS | (ALONE ? ENTROPY | CONFIDENCE : 0))

// A member's first top class. Stored values decide, since their logarithms may round to a tie.
struct Top {
    real value = -INF;
    Class index = 0;

    DEVICE void add(const Tile& tile, const Slots& stored) {
        const real own = largest(stored);
        if (LONG && !__any_sync(WARP, own > value)) return;
        value = over_lanes(own, MOST);
        index = tile.start + first_class(tile, stored, value);
    }

    DEVICE void gather() {}
    static DEVICE Top joined(Top a, Top b) { return b.value > a.value ? b : a; }
};

struct MemberMeasures {
    real logsumexp = 0, entropy = 0, half_gain = 0;  // weighted sums over the members
    Class prediction = -1;                           // of the first member
    real first_log_sum = 0;
    bool agrees = true;

    DEVICE void add(const Tile& tile, int member, const Summary& summary) {
        const real weight = tile.job.weight(member), log_sum = summary.log_sum();
        // An infinite maximum is the answer, unless the row holds NaN as well.
        const real excess = log_sum == log_sum ? log_sum : summary.lower;
        logsumexp = mul_add(tempered(summary.max) + excess, weight, logsumexp);
        entropy = mul_add(summary.entropy(), weight, entropy);
        if (member == 0) first_log_sum = log_sum, tile.emit(REFERENCE_CONFIDENCE, summary.scale());
        const real shift = member ? log_sum - first_log_sum : summary.entropy();
        tile.emit_normaliser(member, summary.max, log_sum, shift);
        if (ALONE) tile.emit_confidence(summary.scale(), summary.rest() * summary.scale());
        if (!(WANTED & LOSS_OUTPUTS)) return;
        const real loss = summary.loss(logit_of(tile.fetch(member, tile.label())));
        half_gain = mul_add(loss, -weight * HALF, half_gain);
        if (member == 0) tile.emit_loss(REFERENCE_LOSS, loss);
        if (member == 1) tile.emit_loss(CANDIDATE_LOSS, loss);
    }

    DEVICE void add_top(int member, const Top& top, const Summary& summary) {
        const bool valid = is_finite(summary.scale());
        if (member == 0 && valid) prediction = top.index;
        agrees &= valid && top.index == prediction;
    }

    DEVICE void emit(const Row& row) const {
        row.emit(LOGSUMEXP, logsumexp);
        row.emit(EXPECTED_ENTROPY, entropy);
        row.emit_loss(LOG_ERROR, 0 - twice(half_gain));
        if (row.emits(AGREEMENT)) row.result<bool>(AGREEMENT, row.instance) = agrees && !row.spoilt;
        if (ALONE) row.emit(ENTROPY, entropy), row.emit_prediction(prediction);
    }
};

// The check that rows of probabilities are such.
struct Mass {
    real sum = 0, negatives = 0;

    DEVICE void add(const Tile&, const Slots& p) {
        real chunk = 0;
        EACH(j) chunk += p[j], negatives += p[j] < 0;
        sum += chunk;
    }

    DEVICE void gather() { add_lanes(sum, negatives); }
    static DEVICE Mass joined(Mass a, Mass b) { return {a.sum + b.sum, a.negatives + b.negatives}; }

    // Rows with NaN or +inf pass, to give NaN.
    DEVICE void check(Row& row) const {
        const bool wrong = negatives > 0 || fabs(sum - 1) > real(row.job.sum_tolerance);
        if (sum < INF && wrong) row.refuse(NOT_PROBABILITIES);
    }
};

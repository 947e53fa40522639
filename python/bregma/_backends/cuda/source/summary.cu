// The measures that follow from each member's summary alone.

#define SUMMARY_OUTPUTS                                                \
    (LOGSUMEXP | EXPECTED_ENTROPY | LOG_ERROR | MEMBER_LOSSES | MEMBER_PREDICTIONS | \
     (ALONE ? ENTROPY | CONFIDENCE | PREDICTION : 0))
#define TOP_OUTPUTS (MEMBER_PREDICTIONS | (ALONE ? PREDICTION : 0))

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

struct Means {
    real logsumexp = 0, entropy = 0, half_gain = 0;

    DEVICE void add(const Tile& tile, int member, const Summary& summary) {
        const real weight = tile.job.weight(member), log_sum = summary.log_sum();
        // An infinite maximum is the answer, unless the row holds NaN as well.
        const real excess = log_sum == log_sum ? log_sum : summary.lower;
        logsumexp = mul_add(summary.max + excess, weight, logsumexp);
        entropy = mul_add(summary.entropy(), weight, entropy);
        if (ALONE) tile.emit_confidence(summary.scale(), summary.rest() * summary.scale());
        if (!(WANTED & (LOG_ERROR | MEMBER_LOSSES))) return;
        const real loss = summary.loss(logit_of(tile.fetch(member, tile.label())));
        half_gain = mul_add(loss, -weight * HALF, half_gain);
        if (tile.emits(MEMBER_LOSSES))
            tile.store(MEMBER_LOSSES, tile.instance * tile.job.count() + member,
                       tile.is_ignored() ? 0 : loss);
    }

    DEVICE void emit(const Row& row) const {
        row.emit(LOGSUMEXP, logsumexp);
        row.emit(EXPECTED_ENTROPY, entropy);
        if (ALONE) row.emit(ENTROPY, entropy);
        row.emit_loss(LOG_ERROR, 0 - twice(half_gain));
    }
};

DEVICE void emit_top(const Row& row, int member, const Top& top, const Summary& summary) {
    const i64 k = is_finite(summary.scale()) ? top.index : -1;
    row.emit_class(MEMBER_PREDICTIONS, row.instance * row.job.count() + member, k);
    if (ALONE) row.emit_class(PREDICTION, row.instance, k);
}

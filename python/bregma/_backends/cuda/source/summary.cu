// Each member's summary, and the measures that are means of them. Records: one for each member.

struct Means {
    real logsumexp = 0, entropy = 0, half_gain = 0;

    DEVICE void add(const Row& row, int member, const Summary& summary) {
        const real weight = weight_of(row.job, member);
        const real log_sum = summary.log_sum(), scale = summary.scale();
        // An infinite maximum is the answer, unless the row holds NaN as well.
        logsumexp =
            mul_add(summary.max + (log_sum == log_sum ? log_sum : summary.rest), weight, logsumexp);
        entropy = mul_add(mul_add(summary.moment, scale, log_sum), weight, entropy);
        half_gain = mul_add(summary.cross_entropy(), -weight * HALF, half_gain);
        row.emit_confidence(scale, summary.rest * scale);  // wanted here only of a single member
    }

    DEVICE void emit(const Row& row) const {
        row.emit(LOGSUMEXP, logsumexp);
        row.emit(EXPECTED_ENTROPY, entropy);
        row.emit(ENTROPY, entropy);  // likewise
        row.emit_loss(LOG_ERROR, 0 - twice(half_gain));
    }
};

DEVICE void measure(Tile& tile) {
    const int label = tile.label();
    Means means;
    tile.each_member(0, [&](int i) {
        const Values values(tile, i);
        real exps[SLOTS];
        Summary summary = Summary::of(tile, values.z, exps, tile.job.mode);
        if (tile.wants(LOG_ERROR)) summary.note_label(tile, values.z, label);
        if (tile.job.partials && tile.writes) tile.leave(i, summary.record());
        if (tile.whole()) means.add(tile, i, summary);
    });
    if (tile.whole()) means.emit(tile);
}

DEVICE Record fold(const Job& job, const Record* chunks, int count, int record) {
    return Summary::fold(chunks + record, count, job.records, job.mode);
}

DEVICE void conclude(const Row& row) {
    Means means;
    for (int i = 0; i < row.job.member_count; ++i) means.add(row, i, Summary::from(row.total(i)));
    means.emit(row);
}

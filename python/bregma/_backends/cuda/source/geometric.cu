// The geometric pool g = softmax(mean zᵢ). Records: its summary, which stage 1 reads to write ln g.

DEVICE void emit_bias(const Row& row, const Summary& centre) {
    // Where every class is far down in some member, float32 rounds the mean too coarsely.
    const bool coarse = SINGLE && centre.max < -30 && row.wants(LOG_BIAS);
    if (coarse) row.doubt();
    row.emit_loss(LOG_BIAS, coarse ? NOT_A_NUMBER : centre.cross_entropy());
}

DEVICE void measure(Tile& tile) {
    // Each member counts less its maximum, so that a common offset costs no digits.
    real mean[SLOTS] = {}, exps[SLOTS];
    tile.each_member(0, [&](int i) {
        const Softmax member(tile, i);
        const real weight = weight_of(tile.job, i) * HALF + member.scale() * 0;
        EACH(j) mean[j] = mul_add(member.z[j] - member.max, weight, mean[j]);
    });
    EACH(j) mean[j] = twice(mean[j]);
    Summary centre = Summary::of(tile, mean, exps);
    centre.note_label(tile, mean, tile.label());
    if (tile.whole()) {
        emit_bias(tile, centre);
    } else {
        if (tile.writes) tile.leave(0, centre.record());
        if (tile.job.stage == 0) return;
        centre = Summary::from(tile.total(0));
    }
    if (tile.wants(GEOMETRIC)) {
        const real log_sum = centre.log_sum();
        EACH(j) mean[j] = (mean[j] - centre.max) - log_sum;
        tile.emit_classes(GEOMETRIC, mean);
    }
}

DEVICE Record fold(const Job& job, const Record* chunks, int count, int) {
    return Summary::fold(chunks, count, job.records);
}

DEVICE void conclude(const Row& row) {
    emit_bias(row, Summary::from(row.total(0)));
}

// The geometric pool g = softmax(mean zᵢ). Records: its summary, which stage 1 reads to write ln g.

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
        tile.emit_loss(LOG_BIAS, centre.cross_entropy());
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
    row.emit_loss(LOG_BIAS, Summary::from(row.total(0)).cross_entropy());
}

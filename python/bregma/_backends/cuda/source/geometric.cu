// The geometric pool g = softmax(mean zᵢ), and its loss.

constexpr i64 GEOMETRIC_OUTPUTS = GEOMETRIC | LOG_BIAS;

// Each member counts less its maximum, so that a common offset costs no digits. On the way it is
// shown to see(i, member).
template <class See>
DEVICE void mean_logits(Tile& tile, const Norms& norms, Slots& mean, See see) {
    Slots lost = {};
    EACH(j) mean[j] = 0;
    tile.each_member(0, [&](int i) {
        const Softmax member(tile, norms, i);
        const real weight = tile.job.weight(i) * HALF + member.scale * 0;
        EACH(j) add_product(member.z[j] - member.max, weight, mean[j], lost[j]);
        see(i, member);
    });
    EACH(j) mean[j] = twice(mean[j] == -INF ? -INF : mean[j] + lost[j]);
}

DEVICE void measure_geometric(Tile& tile, const Norms& norms) {
    Summaries pooled(tile, 1);
    Summary pool;
    const auto keep = [&](int, Summary whole) { pool = whole; };
    Slots mean;
    real at_label = 0;
    tile.each_chunk([&] {
        mean_logits(tile, norms, mean, UNSEEN);
        pooled.add(tile, 0, mean, keep);
        EACH(j) at_label = tile.start + tile.class_of(j) == tile.label() ? mean[j] : at_label;
    });
    pooled.merge(tile, keep);
    if (WANTED & LOG_BIAS) {
        add_row(at_label);
        // Where every class is far down in some member, float32 rounds the mean too coarsely.
        const bool coarse = SINGLE && tempered(pool.max) < -30;
        if (coarse) tile.doubt();
        tile.emit_loss(LOG_BIAS, coarse ? NOT_A_NUMBER : pool.loss(at_label));
    }
    if (!(WANTED & GEOMETRIC)) return;
    const real log_sum = pool.log_sum();
    tile.each_chunk([&] {
        if (LONG) mean_logits(tile, norms, mean, UNSEEN);
        EACH(j) mean[j] = tempered(mean[j] - pool.max) - log_sum;
        tile.emit_classes(GEOMETRIC, mean);
    });
}

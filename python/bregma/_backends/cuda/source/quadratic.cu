// The Brier and the spherical score. Each is a squared distance from the one-hot label y: of s = p,
// and half that of the UNIT vector s = p / ‖p‖.

constexpr i64 BRIER_OUTPUTS = BRIER_ERROR | BRIER_BIAS | BRIER_VARIANCE;

template <bool UNIT>
DEVICE void measure_quadratic(Tile& tile, const Norms& norms) {
    const Job& job = tile.job;
    Slots mean, y;
    // Calls visit(i, s, z) with each member's vector and logits.
    const auto each_vector = [&](auto visit) {
        tile.each_member(0, [&](int i) {
            Softmax member(tile, norms, i);
            const real scale = UNIT ? member.scale * 0 + 1 / sqrt(member.squares) : member.scale;
            EACH(j) member.exps[j] *= scale;
            visit(i, member.exps, member.z);
        });
    };
    const auto find_mean = [&] {
        EACH(j) mean[j] = 0, y[j] = tile.start + tile.class_of(j) == tile.label();
        Slots lost = {};
        each_vector([&](int i, const Slots& s, const Slots&) {
            EACH(j) add_product(s[j], job.weight(i), mean[j], lost[j]);
        });
        EACH(j) mean[j] += lost[j];
    };
    const auto distance = [&](const Slots& s, real lift, const Slots& from) {
        real sum = 0;
        EACH(j) {
            const real miss = tile.holds(j) ? (s[j] + lift) - from[j] : 0;
            sum = mul_add(miss, miss, sum);
        }
        return sum;
    };

    real error = 0, spread = 0, total = 0, bias = 0;
    Likeness likeness;
    tile.each_chunk([&] {
        find_mean();
        real off_target = 0, off_mean = 0, sum = 0;
        each_vector([&](int i, const Slots& s, const Slots& z) {
            off_target = mul_add(distance(s, 0, y), job.weight(i), off_target);
            off_mean = mul_add(distance(s, 0, mean), job.weight(i), off_mean);
            likeness.see(i, z);
        });
        EACH(j) sum += mean[j];
        error += off_target, spread += off_mean, total += sum;
        if (!UNIT) bias += distance(mean, 0, y);
    });
    real differences = likeness.differs;
    add_row(error, spread, total, differences);
    spread = Likeness::settle(spread, differences);
    if (UNIT) {
        // The λ that makes mean s + λ a unit vector, given that ‖mean s‖² = 1 - spread.
        const real classes = real(job.classes);
        spread /= total + sqrt(mul_add(spread, classes, total * total));
        tile.each_chunk([&] {
            if (LONG) find_mean();
            bias += distance(mean, spread, y);
            if (!(WANTED & SPHERICAL)) return;
            EACH(j) mean[j] = log((mean[j] + spread) / mul_add(spread, classes, total));
            tile.emit_classes(SPHERICAL, mean);
        });
    }
    add_row(bias);
    tile.emit_loss(UNIT ? SPHERICAL_ERROR : BRIER_ERROR, UNIT ? error * HALF : error);
    tile.emit_loss(UNIT ? SPHERICAL_BIAS : BRIER_BIAS, UNIT ? bias * HALF : bias);
    tile.emit(UNIT ? SPHERICAL_VARIANCE : BRIER_VARIANCE, spread);
}

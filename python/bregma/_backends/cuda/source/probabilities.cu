// The check that rows of probabilities are such. Records: each member's sum and negative entries.

// Rows with NaN or +inf pass, to give NaN, and so do rows whose label is ignored.
DEVICE void check(const Row& row, real sum, real negatives) {
    const real tolerance = real(row.job.sum_tolerance);
    const bool wrong = sum < INF && (negatives > 0 || fabs(sum - 1) > tolerance);
    if (wrong && row.writes && !row.is_ignored()) atomicMax(row.job.status + 1, ~u64(row.instance));
}

DEVICE void measure(Tile& tile) {
    tile.each_member(0, [&](int i) {
        real p[SLOTS], sum = 0, negatives = 0;
        tile.read_padded(i, p);
        EACH(j) {
            sum += p[j];
            negatives += p[j] < 0;
        }
        tile.add_up(sum, negatives);
        if (tile.whole()) check(tile, sum, negatives);
        else if (tile.writes) tile.leave(i, {sum, negatives, 0, 0});
    });
}

DEVICE Record fold(const Job& job, const Record* chunks, int count, int record) {
    return fold_sums(chunks + record, count, job.records);
}

DEVICE void conclude(const Row& row) {
    for (int i = 0; i < row.job.member_count; ++i) check(row, row.total(i).a, row.total(i).b);
}

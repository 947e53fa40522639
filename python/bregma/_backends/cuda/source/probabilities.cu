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

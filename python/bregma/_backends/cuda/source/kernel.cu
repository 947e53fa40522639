// The one kernel. Each variant keeps only the parts that its WANTED outputs need.
//
// The first read of a row gives the divergences and each member's summary. Measures of a pool need
// those summaries, so they read a long row again. A RETRY is the same kernel in double, on the rows
// that the first launch left in doubt. A variant with an OBJECTIVE finds its gradient instead.

DEVICE void measure(Tile& tile) {
    const int members = tile.job.count();
    const bool diverging = WANTED & DIVERGENCE_OUTPUTS && !RETRY;
    const bool jackknife = WANTED & JACKKNIFE && !RETRY;
    const bool pooling = WANTED & POOL_OUTPUTS;
    // A short row makes its summaries where it needs them.
    const bool summarising = LONG ? WANTED & ~(DIVERGENCE_OUTPUTS | NORMALISERS) || RETRY
                                  : WANTED & SUMMARY_OUTPUTS && !pooling;
    if (LABELS && tile.label() != tile.job.labels[tile.instance]) tile.refuse(BAD_LABEL);

    PerMember<Mass> masses(tile, PROBS * members);
    Summaries summaries(tile, members);
    Norms norms(tile, members);
    PerMember<Top> tops(tile, bool(WANTED & TOP_OUTPUTS) * members);
    Divergence plain(tile, diverging, false), left_out(tile, jackknife, true);
    MemberMeasures measures;
    const auto check = [&](int, const Mass& mass) { mass.check(tile); };
    const auto report = [&](int i, const Summary& summary) {
        if (LONG && tile.writes) norms.leave(i, Norm::of(summary));
        if (WANTED & (SUMMARY_OUTPUTS | NORMALISERS)) measures.add(tile, i, summary);
        if (!(WANTED & TOP_OUTPUTS)) return;
        const auto add_top = [&](int, const Top& top) { measures.add_top(i, top, summary); };
        if (LONG) add_top(i, tops[i]);
        else tops.add(tile, i, Values(tile, i).stored, add_top);
    };

    tile.each_chunk([&] {
        if (PROBS) {
            tile.each_member<HELD_ROOM>(
                0, [&](int i) { masses.add(tile, i, Values(tile, i).stored, check); });
        }
        if (diverging) plain.add_chunk();
        if (jackknife) left_out.add_chunk();
        if (!summarising) return;
        tile.each_member<HELD_ROOM>(0, [&](int i) {
            const Values values(tile, i);
            summaries.add(tile, i, values.z, report);
            if (LONG && WANTED & TOP_OUTPUTS) tops.add(tile, i, values.stored, UNSEEN);
        });
    });
    if (PROBS) masses.merge(tile, check);
    if (diverging) {
        const real mean = plain.result();
        emit_divergences(tile, mean, jackknife ? left_out.result() : 0);
    }
    if (WANTED & TOP_OUTPUTS) tops.merge(tile, UNSEEN);
    if (summarising) summaries.merge(tile, report);
    if (LONG) __syncthreads();  // for the norms

    if (pooling) {
        ArithmeticPool pool(tile, norms);
        tile.each_chunk([&] {
            if (LONG) pool.add_chunk(UNSEEN);
            else pool.add_chunk(report);
        });
        pool.emit();
    }
    if (WANTED & SUMMARY_OUTPUTS) measures.emit(tile);
    if (WANTED & GEOMETRIC_OUTPUTS) measure_geometric(tile, norms);
    if (WANTED & BRIER_OUTPUTS) measure_quadratic<false>(tile, norms);
    if (WANTED & SPHERICAL_OUTPUTS) measure_quadratic<true>(tile, norms);
    if (RETRY && WANTED & DIVERGENCE_OUTPUTS) measure_carefully(tile, norms);
}

DEVICE bool any_in_doubt(const Row& row) {
    bool doubt = false;
    UNROLLED for (int i = 0; i < OUTPUTS; ++i) doubt |= row.in_doubt(Output(1ll << i));
    return __syncthreads_or(doubt && row.writes);
}

// A masked row is read only if it shares a tile with one that counts, and gets no result.
DEVICE bool any_counts(const Tile& tile) {
    bool counts = false;
    ROLLED for (int row = threadIdx.x % 32; row < tile.rows; row += 32) {
        counts |= tile.job.counts(tile.first + row);
    }
    return __any_sync(WARP, counts);
}

extern "C" __global__ void __launch_bounds__(32 * WARPS, BLOCKS)
    reduce(const __grid_constant__ Job job) {
    if (TEMPERED) {
        if (threadIdx.x == 0) inverse_temperature = real(job.inverse_temperature);
        __syncthreads();
    }
    ROLLED for (int segment = blockIdx.x; segment < job.segments; segment += gridDim.x) {
        // Another call may leave a later ticket, which costs only a look at the results.
        if (RETRY && !__syncthreads_or(job.doubts[segment] >= job.ticket)) continue;
        const i64 end = min((segment + 1) * job.span, job.instances);
        ROLLED for (i64 first = segment * job.span; first < end; first += job.batch) {
            Tile tile(job, first, int(min(end - first, i64(job.batch))));
            const bool skips = MASKED || (OBJECTIVE && IGNORING);
            if (skips && OBJECTIVE && !RETRY) clear_masked(tile);
            if (skips && !any_counts(tile)) continue;
            tile.turn_to(0);
            if (RETRY && !any_in_doubt(tile)) continue;
            if (!LONG && !WINDOW) tile.copy(0);
            ROLLED for (int next = 32 / LANES;; next += 32 / LANES) {
                if (OBJECTIVE) Backward(tile).run();
                else measure(tile);
                if (LONG || next >= tile.rows) break;
                tile.turn_to(next);
            }
            if (LONG) __syncthreads();  // or the next row's records would replace these too early
        }
    }
}

// The kernels of every family. Its .cu file defines `measure`, `fold` and `conclude`.
//
// `sweep` gives the results of rows that fit a tile. For longer ones it leaves records of each
// chunk, `merge` folds those in a fixed tree, and `finish` gives the results from what is left.

// The warps on a multiprocessor whose registers must fit. Left to itself, the compiler spills to
// fit more than shared memory has room for.
constexpr int WARPS = SINGLE || SLOTS < 4 ? 12 : 8;

extern "C" __global__ void __launch_bounds__(32, WARPS) sweep(const Job job) {
    const unsigned rows = Tile::over_lanes(job, 32), chunks = SLOTS == 2 ? 1 : job.chunks;
    const unsigned tiles = (job.count + rows - 1) / rows * chunks;
    for (unsigned t = blockIdx.x; t < tiles; t += gridDim.x) {
        Tile tile(job, t / chunks * rows, t % chunks);
        measure(tile);
    }
}

#if SLOTS > 2

// A thread for each record of each group of job.fan_in chunks.
extern "C" __global__ void __launch_bounds__(128, 4) merge(const Job job) {
    const unsigned groups = (job.chunks + job.fan_in - 1) / job.fan_in;
    const i64 index = i64(blockIdx.x) * blockDim.x + threadIdx.x;
    if (index >= i64(job.count) * groups * job.records) return;
    const unsigned group = unsigned(index / job.records), first = group % groups * job.fan_in;
    const Record* chunks = job.totals + (i64(group / groups) * job.chunks + first) * job.records;
    const int count = min(job.fan_in, job.chunks - int(first));
    job.partials[index] = fold(job, chunks, count, int(index - i64(group) * job.records));
}

// A thread for each instance.
extern "C" __global__ void __launch_bounds__(128, 4) finish(const Job job) {
    const int number = blockIdx.x * blockDim.x + threadIdx.x;
    if (number < job.count) conclude(Row(job, number, true));
}

#endif

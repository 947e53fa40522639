// One step of a radix selection: among the scores whose keys start with one of some prefixes, how
// many have each value of the next byte. Keys are unsigned numbers in the order of the scores.

struct Selection {
    const Key* scores;           // the bits of floats
    unsigned long long* counts;  // [prefix][byte]
    long long length;
    long long shift;  // the bits after the byte
    long long prefix_count;
    unsigned long long prefixes[MOST_PREFIXES];  // ascending
};

extern "C" __global__ void histogram(const __grid_constant__ Selection job) {
    constexpr Key SIGN = Key(1) << (8 * sizeof(Key) - 1);
    constexpr Key INFINITE = Key(sizeof(Key) == 4 ? 0x7f800000 : 0x7ff0000000000000);
    const int bins = 256 * int(job.prefix_count);
    const auto bin = [](int i) { return &shared_at<unsigned>(shared_start() + 4 * i); };
    for (int i = threadIdx.x; i < bins; i += blockDim.x) *bin(i) = 0;
    __syncthreads();
    const long long threads = gridDim.x * blockDim.x;
    for (long long i = blockIdx.x * blockDim.x + threadIdx.x; i < job.length; i += threads) {
        const Key bits = job.scores[i];
        const bool nan = (bits & ~SIGN) > INFINITE;  // which sorts last, whatever its sign
        const Key key = (nan ? ~Key(0) : bits & SIGN ? ~bits : bits | SIGN) >> job.shift;
        for (int p = 0; p < job.prefix_count && Key(job.prefixes[p]) <= key >> 8; ++p) {
            if (Key(job.prefixes[p]) == key >> 8) atomicAdd(bin(256 * p + key % 256), 1u);
        }
    }
    __syncthreads();
    for (int i = threadIdx.x; i < bins; i += blockDim.x) {
        if (*bin(i)) atomicAdd(job.counts + i, (unsigned long long)*bin(i));
    }
}

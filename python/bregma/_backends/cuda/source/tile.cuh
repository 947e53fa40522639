// The one row reduction under every kernel.
//
// A block is one warp, and works on a tile: all members of 32 / lanes short rows, or of one chunk
// of a long row. It copies the tile into shared memory once, with every load in flight at the same
// time, and passes over it there. A thread holds SLOTS classes, `lanes` apart. Only the numbers of
// members and classes and the type decide which, so no result depends on batch or layout.
//
// Every shuffle is of the whole warp, so all its threads must take any branch around one alike.

constexpr unsigned WARP = 0xffffffff;

#define EACH(j) _Pragma("unroll") for (int j = 0; j < SLOTS; ++j)

DEVICE float from_16_bits(unsigned short bits, int kind) {
    return kind == F16 ? half_to_float(bits) : __uint_as_float(unsigned(bits) << 16);
}

// A value of any type and alignment.
DEVICE real read_any(const char* from, int kind, int size) {
    u64 bits = 0;
#pragma unroll 1
    for (int i = 0; i < size; ++i) bits |= u64(__ldg((const unsigned char*)from + i)) << 8 * i;
    if (kind <= BF16) return widen(from_16_bits((unsigned short)bits, kind));
    if (SINGLE || kind == F32) return widen(__uint_as_float(unsigned(bits)));
    if (kind == F64) return real(__longlong_as_double(i64(bits)));
    return kind == UNSIGNED ? real(bits) : real(i64(bits << (64 - 8 * size)) >> (64 - 8 * size));
}

// Where the first member in shared memory has a class.
struct Place {
    unsigned address;
    bool implied;  // the first class of a binary row, which is not stored
};

struct Tile : Row {
    int lane;  // among the threads that share the row
    int chunk;
    i64 start;         // the chunk's first class
    int length;        // its number of classes
    int held;          // the slots that this thread fills
    unsigned origin;   // the row's Place
    int first_number;  // of the tile's first row
    int window = -1;   // the first member in shared memory
    bool active;       // spare threads repeat the launch's last row, and write nothing
    Place places[SLOTS];

    // Two slots mean two classes. Their variants know that a thread has its row to itself.
    static DEVICE int lanes_of(const Job& job) { return SLOTS == 2 ? 1 : job.lanes; }
    static DEVICE int over_lanes(const Job& job, int n) { return n >> (__ffs(lanes_of(job)) - 1); }

    DEVICE Tile(const Job& job, int first_number, int chunk)
        : Row(job, min(first_number + over_lanes(job, threadIdx.x), job.count - 1), false),
          lane(threadIdx.x & (lanes() - 1)),
          chunk(chunk),
          first_number(first_number) {
        active = first_number + over_lanes(job, threadIdx.x) < job.count;
        writes = active && lane == 0;
        start = i64(chunk) * (32 * SLOTS);
        length = SLOTS == 2 ? 2 : int(min(job.classes - start, i64(lanes() * SLOTS)));
        held = SLOTS == 2 ? 2 : over_lanes(job, length - lane + lanes() - 1);
        origin = shared_start() + (number - first_number) * job.pitch;
        // Slots past the row's end repeat its last class.
        const unsigned own = origin + lane * size(), last = origin + (length - 1) * size();
        EACH(j)
            places[j] = SLOTS == 2 ? place(j) : Place{min(own + j * lanes() * size(), last), false};
    }

    DEVICE int lanes() const { return lanes_of(job); }
    DEVICE bool whole() const { return SLOTS == 2 || job.chunks == 1; }
    DEVICE bool binary() const { return SLOTS == 2 && job.binary; }
    DEVICE bool probs() const { return PROBS < 0 ? job.probs : PROBS; }
    DEVICE int class_of(int slot) const { return lane + slot * lanes(); }
    DEVICE bool holds(int slot) const { return slot < held; }
    DEVICE int slot_of(int k) const {
        return k >= 0 && (k & (lanes() - 1)) == lane ? over_lanes(job, k) : -1;
    }
    // The type in shared memory. STAGED and PROBS are -1 in variants that ask the job.
    DEVICE int kind() const { return STAGED < 0 ? job.staged : STAGED; }
    DEVICE int size() const { return kind() <= BF16 ? 2 : SINGLE || kind() == F32 ? 4 : 8; }
    DEVICE Place place(int k) const {
        return {origin + (binary() ? 0 : k * size()), binary() && k == 0};
    }

    // The label counted from the chunk's first class, or -1 if it is not in the chunk.
    DEVICE int label() const {
        const i64 k = job.labels ? job.labels[instance] - start : -1;
        return k >= 0 && k < length ? int(k) : -1;
    }

    // Reductions over the row's threads, which all get the same bits.
    template <class Exchange>
    DEVICE void butterfly(Exchange exchange) const {
        if (lanes() == 32) {
#pragma unroll
            for (int step = 16; step; step >>= 1) exchange(step);
        } else {
#pragma unroll 1
            for (int step = lanes() >> 1; step; step >>= 1) exchange(step);
        }
    }
    template <class... Values>
    DEVICE void add_up(Values&... values) const {
        butterfly([&](int step) { ((values += __shfl_xor_sync(WARP, values, step)), ...); });
    }
    DEVICE real largest(real x) const {
        butterfly([&](int step) { x = larger(x, __shfl_xor_sync(WARP, x, step)); });
        return x;
    }
    DEVICE int least(int k) const {
        butterfly([&](int step) { k = min(k, __shfl_xor_sync(WARP, k, step)); });
        return k;
    }
    DEVICE bool any(bool flag) const { return least(!flag) == 0; }

    // Class k's entry, from the thread that holds it.
    DEVICE real pick(const real (&values)[SLOTS], int k) const {
        real value = values[0];
        const int slot = slot_of(k);
        EACH(j) value = j == slot ? values[j] : value;
        return SLOTS == 2 ? value : __shfl_sync(WARP, value, k, lanes());
    }

    // Calls visit(i) for each member from `from` on, while that member can be read.
    template <class Visit>
    DEVICE void each_member(int from, Visit visit) {
        // A short row leaves a thread little to overlap but its work on several members.
        constexpr int UNROLL = SLOTS == 2 && STAGED >= 0 ? 4 : 1;
#pragma unroll 1
        for (int first = 0; first < job.member_count; first += job.resident) {
            hold(first);
            const int end = min(first + job.resident, job.member_count);
#pragma unroll UNROLL
            for (int i = max(first, from); i < end; ++i) visit(i);
        }
    }

    // Makes job.resident members readable, from `first` on.
    DEVICE void hold(int first) {
        if (window == first) return;
        window = first;
        const int count = min(job.resident, job.member_count - first);
        __syncwarp();
        if (job.route != VALUES) copy_runs(count);
        else if (active) copy_values(count);
        finish_copies();
        __syncwarp();
    }

    template <int N>
    DEVICE void read(int member, const Place (&at)[N], real (&values)[N]) const {
        const unsigned strip = (member - window) * job.strip;
        const auto each = [&](auto stored, auto convert) {
#pragma unroll
            for (int j = 0; j < N; ++j) {
                const real z = convert(shared_at<decltype(stored)>(at[j].address + strip));
                values[j] = SLOTS == 2 && at[j].implied ? (probs() ? 1 - z : 0) : z;
            }
        };
        using u16 = unsigned short;
        if (kind() == F16) each(u16(), [](u16 x) { return real(half_to_float(x)); });
        else if (kind() == BF16) each(u16(), [](u16 x) { return widen(from_16_bits(x, BF16)); });
        else if (SINGLE || kind() == F32) each(0.0f, [](float x) { return widen(x); });
        else each(real(), [](real x) { return x; });
    }

    // A member's stored values, with masked classes in the slots past the row's end.
    DEVICE void read_padded(int member, real (&values)[SLOTS]) const {
        read(member, places, values);
        EACH(j) values[j] = holds(j) ? values[j] : probs() ? 0 : -INF;
    }

    // Leaves a record of this chunk for `merge`.
    DEVICE void leave(int record, Record value) const {
        job.partials[(i64(number) * job.chunks + chunk) * job.records + record] = value;
    }

    DEVICE void emit_classes(Output output, const real (&values)[SLOTS]) const {
        const i64 first = instance * job.classes + start;
        EACH(j)
            if (active && holds(j)) store(output, first + class_of(j), values[j]);
    }

  private:
    // The byte offset of the chunk's first class in a member with these strides.
    DEVICE i64 offset_of(i64 n, const i64* strides) const {
        i64 offset = start * __ldg(strides + job.axes);
#pragma unroll 1
        for (int axis = job.axes - 1; axis > 0; --axis) {
            const u64 extent = __ldg(job.layouts + axis), outer = u64(n) / extent;
            offset += i64(n - outer * extent) * __ldg(strides + axis);
            n = outer;
        }
        return offset + n * __ldg(strides);
    }

    // The members have one layout, and each run starts at a multiple of 16 bytes.
    DEVICE void copy_runs(int count) const {
        const bool packed = job.route == PACKED;
        const i64 offset =
            offset_of(packed ? job.first + first_number : instance, job.layouts + job.axes);
        const int bytes = packed   ? min(over_lanes(job, 32), job.count - first_number) * job.pitch
                          : active ? (binary() ? 1 : length) * size()
                                   : 0;
        const unsigned to = packed ? shared_start() : origin;
        // The threads that share a run. Runs of two classes are too short for a whole warp, whose
        // parts then take turns at the members.
        const int width = !packed ? lanes() : SLOTS == 2 ? job.strip / 16 : 32;
        const bool turns = SLOTS == 2 && packed;
        const int shift = __ffs(width) - 1, step = turns ? 32 >> shift : 1;
        const int own = turns ? threadIdx.x >> shift : 0;
#pragma unroll 1
        for (int at = 16 * (threadIdx.x & (width - 1)); at < bytes; at += 16 * width) {
            const Member* member = job.members + window + own;
            const i64 from = offset + at;
            const int piece = min(bytes - at, 16);
            unsigned next = to + at + own * job.strip;
#pragma unroll 4
            for (int left = turns ? (count - own + step - 1) >> (5 - shift) : count; left; --left) {
                copy_async<16>(next, (const char*)__ldg((const u64*)&member->base) + from, piece);
                member += step, next += step * job.strip;
            }
        }
    }

    // Each thread fetches its own classes, and widens them if the members' types differ.
    DEVICE void copy_values(int count) const {
        const int stored = binary() ? 1 : length;
        i64 layout = -1, offset = 0, stride = 0;
#pragma unroll 1
        for (int i = 0; i < count; ++i) {
            const Member member = job.members[window + i];
            if (member.layout != layout) {
                layout = member.layout;
                offset = offset_of(instance, job.layouts + layout);
                stride = __ldg(job.layouts + layout + job.axes);
            }
            const char* const from = member.base + offset;
            const unsigned to = origin + i * job.strip;
            if (member.aligned && member.kind <= BF16 && size() <= 4) {
                // No asynchronous copy is this small, so several loads go before the first store.
                constexpr int BATCH = SLOTS < 8 ? SLOTS : 8;
#pragma unroll 1
                for (int k = lane; k < stored; k += BATCH * lanes()) {
                    unsigned short bits[BATCH];
#pragma unroll
                    for (int j = 0; j < BATCH; ++j) {
                        const int at = min(k + j * lanes(), stored - 1);
                        bits[j] = __ldg((const unsigned short*)(from + at * stride));
                    }
#pragma unroll
                    for (int j = 0; j < BATCH; ++j) {
                        const int at = k + j * lanes();
                        if (at >= stored) continue;
                        if (size() == 2) shared_at<unsigned short>(to + 2 * at) = bits[j];
                        else shared_at<float>(to + 4 * at) = from_16_bits(bits[j], member.kind);
                    }
                }
            } else if (size() > 2) {
                const bool as_stored = member.aligned && member.kind == kind();
#pragma unroll 1
                for (int k = lane; k < stored; k += lanes()) {
                    const unsigned at = to + k * size();
                    const char* const value = from + k * stride;
                    if (!as_stored) shared_at<real>(at) = read_any(value, member.kind, member.size);
                    else if (size() == 4) copy_async<4>(at, value);
                    else copy_async<8>(at, value);
                }
            }
        }
    }
};

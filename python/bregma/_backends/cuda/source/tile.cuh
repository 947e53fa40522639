// How every measure reads a row.
//
// A warp copies a tile of all members into shared memory, with every load in flight at the same
// time, and each thread takes SLOTS classes from there into its registers, LANES apart.
//
// A short row has LANES threads, and a tile holds several whole rows. A LONG row has a block. Each
// of its WARPS streams through one range of the classes, in chunks of 32 × SLOTS, and a tile holds
// ROUNDS chunks. The copies cover aligned groups of 16 bytes, wherever a row starts. Which
// thread gets which class does not depend on that, so no result depends on batch or layout.
//
// The ROUTE is PACKED if one run of bytes holds all rows of a tile, and ROWS if each has a run. Any
// other layout is copied as VALUES, one by one. tiling.py chooses all these constants.
//
// Every shuffle is of the whole warp, so all its threads must take any branch around one alike.

constexpr unsigned WARP = 0xffffffff;
constexpr int FEW = 4;  // so many members fit into registers together

#define EACH(j) UNROLLED for (int j = 0; j < SLOTS; ++j)
#define CHUNK (LANES * SLOTS)
#define SIZE (KIND <= BF16 ? 2 : KIND == F32 ? 4 : 8)  // of a value in shared memory
#define MASK (PROBS ? real(0) : -INF)

using Slots = real[SLOT_ROOM];

DEVICE float from_16_bits(unsigned short bits, int kind) {
    return kind == F16 ? half_to_float(bits) : __uint_as_float(unsigned(bits) << 16);
}

// A value of any type and alignment in global memory.
DEVICE real read_any(const char* from, int kind, int size) {
    u64 bits = 0;
    ROLLED for (int i = 0; i < size; ++i) {
        bits |= u64(__ldg((const unsigned char*)from + i)) << 8 * i;
    }
    if (kind <= BF16) return widen(from_16_bits((unsigned short)bits, kind));
    if (SINGLE || kind == F32) return widen(__uint_as_float(unsigned(bits)));
    if (kind == F64) return real(__longlong_as_double(i64(bits)));
    return kind == UNSIGNED ? real(bits) : real(i64(bits << (64 - 8 * size)) >> (64 - 8 * size));
}

struct Tile : Row {
    int lane;          // among the warp's threads that share the row
    int warp;          // among the block's
    i64 first;         // the tile's first instance
    int rows;          // and how many it has
    int row = 0;       // this thread's among them
    Class start = 0;   // the chunk's first class
    int length;        // the classes of a row that the tile holds
    int place = 0;     // where the chunk starts among those
    i64 offset = 0;    // the bytes from a member's base to what this thread helps to copy
    int window = -1;   // the first member in shared memory
    unsigned claimed;  // bytes of the block's records that are in use

    DEVICE Tile(const Job& job, i64 first, int rows)
        : Row{job}, lane(threadIdx.x % LANES),
          // The shuffle tells the compiler that the warp agrees.
          warp(WARPS > 1 ? __shfl_sync(WARP, int(threadIdx.x / 32), 0, 32) : 0),
          first(first), rows(rows), length(SHORT_CLASSES) {}

    // Turns to the warp's next rows, from this one of the tile on. Spare threads repeat its last.
    DEVICE void turn_to(int next) {
        const int own = LONG ? 0 : next + threadIdx.x / LANES;
        row = LONG ? 0 : min(own, rows - 1), instance = first + row;
        writes = own < rows && lane == 0 && warp == 0 && job.counts(instance);
        spoilt = false, claimed = 0;
        if (!LONG && ROUTE != VALUES)
            offset = ROUTE == PACKED ? first * PITCH : job.offset(0, instance, 0);
    }

    // Calls visit() for each chunk of the warp's range. A short row is one chunk.
    template <class Visit>
    DEVICE void each_chunk(Visit visit) {
        if (!LONG) return visit();
        const Class classes = Class(job.classes), chunks = (classes + CHUNK - 1) / CHUNK;
        const Class end = min((warp + 1) * chunks / WARPS * CHUNK, classes);
        start = warp * chunks / WARPS * CHUNK;
        offset = job.offset(0, instance, start);
        ROLLED for (; start < end; offset += ROUNDS * CHUNK * SIZE) {
            length = int(min(end - start, Class(ROUNDS * CHUNK)));
            place = 0, window = -1;
            if (!WINDOW) copy(0);
            ROLLED do visit();
            while (start += CHUNK, ROUNDS > 1 && (place += CHUNK) < length);
        }
    }

    // Calls visit(i) for each member from `from` on, while that member can be read. The loop is
    // unrolled for up to MOST_UNROLLED members, and must be if `visit` uses their held states.
    template <int MOST_UNROLLED = FEW, class Visit>
    DEVICE void each_member(int from, Visit visit) {
        if (HELD && HELD <= MOST_UNROLLED) {
            UNROLLED for (int i = from; i < HELD; ++i) visit(i);
            return;
        }
        int begin = 0;
        ROLLED do {
            hold(begin);
            const int end = WINDOW ? min(begin + WINDOW, job.members) : job.count();
            // A row of two classes leaves a thread little to overlap but its work on the members.
            _Pragma("unroll (CHUNK == 2 && SINGLE ? 4 : 1)")
            for (int i = max(begin, from); i < end; ++i) visit(i);
        } while (WINDOW && (begin += WINDOW) < job.members);
    }

    // Makes members readable from this one on, where they do not all fit into shared memory.
    DEVICE void hold(int member) {
        if (WINDOW && window != member) copy(member);
    }

    DEVICE int class_of(int slot) const { return lane + slot * LANES; }

    // Whether a slot is within the row.
    DEVICE bool holds(int slot) const {
        return (slot + 1) * LANES <= SHORT_CLASSES || place + class_of(slot) < length;
    }

    // A member's stored value for the chunk's class k.
    DEVICE real read(int member, int k) const { return value_at(address(member), place + k); }

    // This thread's values of a member. Slots outside the row are masked classes.
    DEVICE void read(int member, Slots& values) const {
        unsigned own = address(member) + (place + lane) * SIZE;
        own = HELD > FEW ? afresh(own) : as_a_whole(own);
        EACH(j) values[j] = LONG || holds(j) ? value_at(own, j * LANES) : MASK;
    }

    // A member's stored value for any class of the row.
    DEVICE real fetch(int member, i64 k) const {
        if (!LONG) return read(member, int(k));
        const int layout = job.layout(member);
        return read_any(job.base(member) + job.offset(member, instance, k), int(job.word(layout)),
                        int(job.word(layout + 1)));
    }

    DEVICE void emit_classes(Output output, const Slots& values) const {
        const bool active = __shfl_sync(WARP, LONG || writes, 0, LANES);
        EACH(j) {
            if (active && holds(j))
                store(output, instance * job.classes + start + class_of(j), values[j]);
        }
    }

    // Brings as many members into shared memory as fit, from this one on.
    DEVICE void copy(int member) {
        window = member;
        const int end = WINDOW ? min(member + WINDOW, job.members) : job.count();
        __syncwarp();
        if (ROUTE == PACKED) {
            // Where a run is too short for the whole warp, its parts take turns at the members.
            const int part = COPIERS < 32 ? threadIdx.x / COPIERS : 0;
            _Pragma("unroll 4") for (int i = member + part; i < end; i += 32 / COPIERS) copy_run(i);
        } else {
            _Pragma("unroll (HELD && ROUTE == ROWS ? HELD : 1)")
            for (int i = member; i < end; ++i) {
                if (ROUTE == VALUES) copy_values(i);
                else copy_run(i);
            }
        }
        if (ROUTE != VALUES) {
            const int team = ROUTE == PACKED ? 32 : LANES;  // the threads that have the same runs
            ROLLED for (int i = member + threadIdx.x % team; i < end; i += team) copy_rest(i);
        }
        finish_copies();
        __syncwarp();
        if (LONG && length % CHUNK) {
            ROLLED for (int i = member; i < end; ++i) pad(i);
        }
    }

  private:
    DEVICE int stored() const { return BINARY ? 1 : length; }

    // A BINARY row stores only its second class, as a logit z for [0, z] or as p for [1 - p, p].
    static DEVICE real value_at(unsigned start, int k) {
        const unsigned at = start + (BINARY ? 0 : k * SIZE);
        const real z = KIND <= BF16  ? widen(from_16_bits(shared_at<unsigned short>(at), KIND))
                       : KIND == F32 ? widen(shared_at<float>(at))
                                     : shared_at<real>(at);
        return BINARY && k == 0 ? (PROBS ? 1 - z : 0) : z;
    }

    // A member's part of shared memory.
    DEVICE unsigned strip(int member) const {
        const int position = WINDOW ? member - window : member;
        return shared_start() + warp * job.warp_bytes() + position * STRIP;
    }

    // A run starts as far past a multiple of 16 there as it does in global memory.
    DEVICE int skew(int member) const {
        return ROUTE == VALUES ? 0 : unsigned(u64(job.base(member) + offset)) % 16;
    }

    DEVICE unsigned address(int member) const { return strip(member) + row * PITCH + skew(member); }

    // The bytes of a run, and where its first group of 16 goes.
    DEVICE int run_bytes() const { return ROUTE == PACKED ? rows * PITCH : stored() * SIZE; }
    DEVICE unsigned run_place(int member) const {
        return strip(member) + (ROUTE == PACKED ? 0 : row * PITCH);
    }

    // Copies as many groups as the run would fill. Spare threads repeat others, which is harmless.
    DEVICE void copy_run(int member) const {
        const int own = threadIdx.x % COPIERS * 16, most = ROUTE == ROWS && !LONG ? PITCH : STRIP;
        const char* const from = (const char*)(u64(job.base(member) + (offset + own)) / 16 * 16);
        const unsigned to = as_a_whole(run_place(0) + own) + member * STRIP;
        UNROLLED for (int at = 0; at < most - 16; at += 16 * COPIERS) {
            if (at + 16 <= run_bytes() - own) copy_async<16>(to + at, from + at);
        }
    }

    // Copies what is left. An array's memory starts with a group, but may end in the middle of one.
    DEVICE void copy_rest(int member) const {
        const int done = run_bytes() & -16;
        const char* const from = (const char*)(u64(job.base(member) + (offset + done)) / 16 * 16);
        const unsigned to = run_place(member) + done;
        const int left = run_bytes() % 16u + skew(member);
        ROLLED for (int at = 0; at < left; at += 16) {
            copy_async(to + at, from + at, min(left - at, 16));
        }
    }

    // Each thread fetches its own classes.
    DEVICE void copy_values(int member) const {
        const int layout = job.layout(member);
        const int kind = int(job.word(layout)), size = int(job.word(layout + 1));
        const i64 stride = job.word(layout + 2);
        const char* const from = job.base(member) + job.offset(member, instance, start);
        const bool aligned = ((u64(from) | stride) & (size - 1)) == 0;
        const unsigned to = address(member);
        if (aligned && kind <= BF16) {
            // No asynchronous copy is this small, so all loads go before the first store.
            unsigned short bits[SLOT_ROOM];
            EACH(j) {
                if (class_of(j) < stored())
                    bits[j] = __ldg((const unsigned short*)(from + class_of(j) * stride));
            }
            EACH(j) {
                if (class_of(j) < stored())
                    shared_at<real>(to + class_of(j) * SIZE) = widen(from_16_bits(bits[j], kind));
            }
            return;
        }
        ROLLED for (int k = lane; k < stored(); k += LANES) {
            if (aligned && kind == KIND) copy_async<sizeof(real)>(to + k * SIZE, from + k * stride);
            else shared_at<real>(to + k * SIZE) = read_any(from + k * stride, kind, size);
        }
    }

    // Fills a long row's last chunk with masked classes. Each thread does its own.
    DEVICE void pad(int member) const {
        const unsigned short bits = PROBS ? 0 : KIND == F16 ? 0xfc00 : 0xff80;
        const int end = length - length % CHUNK + CHUNK;
        ROLLED for (int k = end - 32 + lane; k >= length; k -= 32) {
            const unsigned at = address(member) + k * SIZE;
            if (KIND <= BF16) shared_at<unsigned short>(at) = bits;
            else if (KIND == F32) shared_at<float>(at) = float(MASK);
            else shared_at<real>(at) = MASK;
        }
    }
};

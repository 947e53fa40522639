// From each thread's numbers to those of a row. All threads get the same bits.

template <class T, class Combine>
DEVICE T over_lanes(T x, Combine combine) {
    UNROLLED for (int step = LANES / 2; step; step /= 2) {
        x = combine(x, __shfl_xor_sync(WARP, x, step));
    }
    return x;
}

// Over the warps too. They meet in the tile's place, so no chunk may be in use.
template <class T, class Combine>
DEVICE T over_row(T x, Combine combine) {
    x = over_lanes(x, combine);
    if (WARPS == 1) return x;
    __syncthreads();
    if (threadIdx.x % 32 == 0) shared_at<T>(shared_start() + threadIdx.x / 32 * 8) = x;
    __syncthreads();
    x = shared_at<T>(shared_start());
    UNROLLED for (int i = 1; i < WARPS; ++i) x = combine(x, shared_at<T>(shared_start() + i * 8));
    __syncthreads();
    return x;
}

#define UNSEEN [](int, const auto&) {}  // in place of a visitor of the members
#define SUM [](auto a, auto b) { return a + b; }
#define LEAST [](auto a, auto b) { return min(a, b); }
#define MOST [](real a, real b) { return larger(a, b); }

template <class... Reals>
DEVICE void add_lanes(Reals&... values) {
    ((values = over_lanes(values, SUM)), ...);
}

template <class... Reals>
DEVICE void add_row(Reals&... values) {
    ((values = over_row(values, SUM)), ...);
}

DEVICE real largest(const Slots& values) {
    real top = values[0];
    EACH(j) top = j ? larger(top, values[j]) : top;
    return top;
}

// The chunk's first class that has this value, or its first class if none has.
DEVICE int first_class(const Tile& tile, const Slots& values, real value) {
    int k = CHUNK;
    UNROLLED for (int j = SLOTS - 1; j >= 0; --j) k = values[j] == value ? tile.class_of(j) : k;
    k = over_lanes(k, LEAST);
    return k < CHUNK ? k : 0;
}

// The entry of the chunk's class k, from the thread that holds it.
DEVICE real pick(const Tile& tile, const Slots& values, int k) {
    real value = 0;
    EACH(j) value += tile.class_of(j) == k ? values[j] : 0;  // an index would leave the registers
    return LANES == 1 ? value : __shfl_sync(WARP, value, k, LANES);
}

// A State of a long row for each of `count` members and each warp. They lie in shared memory after
// the tiles, or in scratch memory if there are many.
template <class State>
struct Records {
    State* states;
    int count, warp;

    DEVICE Records(Tile& tile, int count) : count(count), warp(tile.warp) {
        const Job& job = tile.job;
        if (!LONG) return;
        char* room = job.scratch + i64(blockIdx.x) * WARPS * job.count() * RECORD_BYTES;
        if (!SCRATCH) room = &shared_at<char>(shared_start() + WARPS * job.warp_bytes());
        states = (State*)(room + tile.claimed);
        tile.claimed += (WARPS * count * sizeof(State) + 7) / 8 * 8;
    }

    DEVICE void leave(int member, const State& state) { states[warp * count + member] = state; }

    // The same for a range of the warp's classes, which is joined to those before unless `first`.
    DEVICE void leave(int member, const State& state, bool first) {
        leave(member, first ? state : State::joined(states[warp * count + member], state));
    }

    // Joins the warps' states, with a thread for each member.
    DEVICE void merge() {
        __syncthreads();
        if (WARPS == 1) return;
        ROLLED for (int i = threadIdx.x; i < count; i += 32 * WARPS) {
            State total = states[i];
            ROLLED for (int w = 1; w < WARPS; ++w) {
                total = State::joined(total, states[w * count + i]);
            }
            states[i] = total;
        }
        __syncthreads();
    }

    DEVICE State operator[](int member) const { return states[member]; }
};

// The streaming reduction: for each member, a State of the whole row. Each thread adds its classes
// to a state, `gather` joins the states of the lanes, and `joined` those of two ranges.
//
// A HELD number of members keep their states in registers from chunk to chunk. With more, a state
// goes to the records after each chunk. Either `add` or `merge` calls finish(member, state), once.
template <class State>
struct PerMember : Records<State> {
    State held[HELD_ROOM];
    Class first_chunk = -1;

    using Records<State>::Records;

    template <class Finish>
    DEVICE void add(const Tile& tile, int member, const Slots& values, Finish finish) {
        add_with(tile, member, [&](State& state) { state.add(tile, values); }, finish);
    }

    template <class Fill, class Finish>
    DEVICE void add_with(const Tile& tile, int member, Fill fill, Finish finish) {
        if (LONG && HELD) return fill(held[member]);
        State state;
        fill(state);
        state.gather();
        if (!LONG) return finish(member, state);
        if (first_chunk < 0) first_chunk = tile.start;
        if (tile.lane == 0) this->leave(member, state, tile.start == first_chunk);
    }

    template <class Finish>
    DEVICE void merge(const Tile& tile, Finish finish) {
        if (!LONG || !this->count) return;
        UNROLLED for (int i = 0; i < HELD; ++i) {
            if (i >= this->count) break;
            held[i].gather();
            if (tile.lane == 0) this->leave(i, held[i]);
        }
        Records<State>::merge();
        ROLLED for (int i = 0; i < this->count; ++i) finish(i, (*this)[i]);
    }
};

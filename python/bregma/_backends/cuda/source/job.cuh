// What is to be read, and where the results go. variants.py reads the enums and the two plain
// structs from this file, so each keeps to one member a line.

enum Kind { F16, BF16, F32, F64, SIGNED, UNSIGNED };

// How a tile gets into shared memory: 16 bytes at a time as one run or as a run for each row, or
// else value by value.
enum Route { PACKED, ROWS, VALUES };

enum Mode {
    PLAIN,
    MOMENTS,   // summaries hold -Σ u eᵘ, for the entropy
    SQUARES,   // summaries hold Σ e²ᵘ, for the spherical score
    PAIR,      // compare the second member with the first, not each member with their mean
    LEFT_OUT,  // compare each mean of all members but one with their mean
};

// Four numbers about a range of classes.
struct alignas(16) Record {
    real a, b, c, d;
};

struct Member {
    const char* base;
    double weight;
    float single_weight;
    int kind;
    int size;     // of a value
    int aligned;  // whether every value's address is a multiple of its size
    i64 layout;   // where its strides start in Job::layouts
};

struct Job {
    const Member* members;  // of positive weight, the heaviest first
    const i64* layouts;  // the instance axes' lengths, then rows of their strides and the class's
    u64* status;         // whether any result is in doubt, then ~(first instance not probabilities)
    const i64* labels;   // one for each instance, or null
    const i64* chosen;   // the instances to work on, or null for all
    i64 ignored;         // the label that makes a loss 0
    i64 first;           // where this launch starts among those instances
    i64 classes;
    int count;  // of instances in this launch
    int member_count;
    int axes;
    int probs;
    float sum_tolerance;  // how far a row of probabilities may miss a sum of 1
    int binary;  // one stored value stands for [0, z] or [1 - p, p]
    int single_results;

    int lanes;   // threads that share a row: a power of 2, at most 32
    int chunks;  // ranges of lanes × SLOTS classes in a row
    int route;
    int staged;    // the Kind in shared memory
    int pitch;     // bytes there from one row to the next
    int strip;     // and from one member to the next
    int resident;  // members that fit there

    int mode;
    int stage;                // which sweep this is, where a row in several chunks needs two
    int records;              // for each chunk
    int fan_in;               // chunks that one thread merges
    Record* partials;         // [instance][chunk][record], to be written; or null
    const Record* totals;     // the same to be merged, or [instance][record] from the last sweep
    const Record* summaries;  // [instance][member], where a row has several chunks
    void* results[OUTPUTS];   // null where not wanted
};

DEVICE real weight_of(const Job& job, int member) {
    if constexpr (SINGLE) return __ldg(&job.members[member].single_weight);
    else return __ldg(&job.members[member].weight);
}

DEVICE Record operator+(Record x, Record y) { return {x.a + y.a, x.b + y.b, x.c + y.c, x.d + y.d}; }

// One instance and its results.
struct Row {
    const Job& job;
    int number;  // within the launch
    i64 instance;
    bool writes;  // true in one thread of those that share the row

    DEVICE Row(const Job& job, int number, bool writes) : job(job), number(number), writes(writes) {
        instance = job.chosen ? job.chosen[job.first + number] : job.first + number;
    }

    DEVICE bool wants(Output output) const { return job.results[output] != nullptr; }
    DEVICE bool is_ignored() const { return job.labels && job.labels[instance] == job.ignored; }

    DEVICE void store(Output output, i64 index, real value) const {
        if (SINGLE || job.single_results) ((float*)job.results[output])[index] = float(value);
        else ((double*)job.results[output])[index] = double(value);
    }

    DEVICE void emit(Output output, real value) const {
        if (writes && wants(output)) store(output, instance, value);
    }

    DEVICE void emit_loss(Output output, real value) const {
        if (wants(output)) emit(output, is_ignored() ? 0 : value);
    }

    // The probability p, given also rest = 1 - p, which near 1 holds more digits.
    DEVICE void emit_confidence(real p, real rest) const {
        if (writes && wants(CONFIDENCE)) {
            ((double*)job.results[CONFIDENCE])[instance] =
                rest < HALF ? 1 - double(rest) : double(p);
        }
    }

    // Asks the host to look for NaN, or a prediction of -1, and to have it redone in double.
    DEVICE void doubt() const {
        if (writes) job.status[0] = 1;
    }

    DEVICE Record total(int record) const { return job.totals[i64(number) * job.records + record]; }
};

// What is to be read, and where the results go. launcher.py fills these structs in their order.

// What stays the same from call to call, for arrays of one shape and layout.
struct Plan {
    i64 instances, classes;
    i64 between;           // bytes from member to member, if they are STACKED in one array
    i64 span;              // instances in a segment, which is what a block takes on at a time
    i64 ignored;           // the label that makes a loss 0, if IGNORING
    double sum_tolerance;  // how far a row of PROBS may miss a sum of 1
    int segments;
    int members;  // of positive weight, the heaviest first
    int axes;     // of instances
    int lengths;  // where the table has the lengths of those axes, and then each array's layout
    int batch;    // rows in a tile
    float share;  // the weight of each member, unless WEIGHTED
};

struct Job : Plan {
    char* scratch;      // room for records, if SCRATCH
    double inverse_temperature;
    u64 ticket;         // greater for each call
    u64* doubts;        // for each segment, the last ticket that asked for a retry there
    u64* faults;        // for each Fault, ~(the first instance that has it); or null
    const i64* labels;  // one for each instance, or null
    const bool* mask;   // whether each instance counts, if MASKED
    const void* upstream;       // what each instance's gradient is multiplied by, typed as results
    const i64* uploaded_table;  // if it is too long for the kernel's arguments
    void* results[OUTPUTS];
    // The table holds each array's address, each member's weight if WEIGHTED, the address of each
    // member's gradient if there is an OBJECTIVE, and the layouts.
    i64 table[TABLE_ROOM];

    DEVICE i64 word(int index) const { return UPLOADED ? uploaded_table[index] : table[index]; }
    DEVICE i64 width() const { return BINARY ? 1 : classes; }
    DEVICE void* gradient(int member) const { return (void*)word(lengths - count() + member); }
    DEVICE int count() const { return HELD ? HELD : members; }
    DEVICE int warp_bytes() const { return (WINDOW ? WINDOW : count()) * STRIP; }

    DEVICE bool counts(i64 instance) const {
        if (OBJECTIVE && IGNORING && labels[instance] == ignored) return false;
        return !MASKED || mask[instance];
    }

    DEVICE const char* base(int member) const {
        return (const char*)(STACKED ? word(0) + member * between : word(member));
    }

    DEVICE real weight(int member) const {
        if (WEIGHTED) return real(__longlong_as_double(word((STACKED ? 1 : members) + member)));
        return SINGLE && !HELD ? real(share) : 1 / real(count());
    }

    // Where the table has a member's Kind, the size of a value, the stride of the classes, and the
    // strides of the instance axes.
    DEVICE int layout(int member) const {
        return lengths + axes + (STACKED || ROUTE != VALUES ? 0 : member * (3 + axes));
    }

    // The bytes from a member's base to one of its values.
    DEVICE i64 offset(int member, i64 instance, i64 k) const {
        const int strides = layout(member) + 3;
        i64 bytes = k * word(strides - 1);
        ROLLED for (int axis = axes - 1; axis > 0; --axis) {
            const u64 length = word(lengths + axis), outer = u64(instance) / length;
            bytes += i64(instance - outer * length) * word(strides + axis);
            instance = outer;
        }
        return bytes + instance * word(strides);
    }
};

// The job's, where every function can reach it. The kernel sets it first.
__shared__ real inverse_temperature;

// A difference of logits over the temperature. Dividing the logits themselves would round them.
DEVICE real tempered(real x) { return TEMPERED ? x * inverse_temperature : x; }

enum Fault { BAD_LABEL, NOT_PROBABILITIES };

// One instance and its results. An Output is one bit, and WANTED has those of this variant.
struct Row {
    const Job& job;
    i64 instance;
    bool writes;          // true in one thread of those that share the row, unless it is masked
    bool spoilt = false;  // by a fault, which makes every result NaN

    DEVICE bool is_ignored() const { return IGNORING && job.labels[instance] == job.ignored; }

    // The label, or 0 in place of one that is no class.
    DEVICE i64 label() const {
        return LABELS && u64(job.labels[instance]) < u64(job.classes) ? job.labels[instance] : 0;
    }

    DEVICE void refuse(Fault fault) {
        // The KL of an instance is given whatever its label, so there its rows must be sound.
        if (is_ignored() && (fault == BAD_LABEL || !(WANTED & KL_DIVERGENCE))) return;
        spoilt = true;
        if (writes && job.faults) atomicMax(job.faults + fault, ~u64(instance));
    }

    // Asks the retry to redo this row's results that are NaN, or a prediction of -1.
    DEVICE void doubt() const {
        if (writes && !RETRY) atomicMax(job.doubts + instance / job.span, job.ticket);
    }

    template <class T>
    DEVICE T& result(Output output, i64 index) const {
        return ((T*)job.results[__ffsll(output) - 1])[index];
    }

    DEVICE bool in_doubt(Output output) const {
        if (!(WANTED & output)) return false;
        if (output == PREDICTION) return result<i64>(output, instance) < 0;
        return SINGLE_RESULTS ? isnan(result<float>(output, instance))
                              : isnan(result<double>(output, instance));
    }

    DEVICE void store(Output output, i64 index, real value) const {
        if (spoilt) value = NOT_A_NUMBER;
        if (SINGLE_RESULTS) result<float>(output, index) = float(value);
        else result<double>(output, index) = double(value);
    }

    DEVICE bool emits(Output output) const {
        return WANTED & output && writes && (!RETRY || in_doubt(output));
    }

    DEVICE void emit(Output output, real value) const {
        if (emits(output)) store(output, instance, value);
    }

    DEVICE void emit_loss(Output output, real value) const {
        if (WANTED & output) emit(output, is_ignored() ? 0 : value);
    }

    DEVICE real upstream() const {
        if (SINGLE || SINGLE_RESULTS) return real(((const float*)job.upstream)[instance]);
        return real(((const double*)job.upstream)[instance]);
    }

    // Saves what the backward pass of a long row starts from. See `Normaliser` in the Rust kernels.
    DEVICE void emit_normaliser(int member, real level, real log_sum, real shift) const {
        if (!(LONG && SINGLE && emits(NORMALISERS))) return;
        float* const saved = &result<float>(NORMALISERS, 3 * (instance * job.count() + member));
        saved[0] = float(level), saved[1] = float(log_sum), saved[2] = float(shift);
    }

    DEVICE void emit_prediction(i64 k) const {
        if (emits(PREDICTION)) result<i64>(PREDICTION, instance) = spoilt ? -1 : k;
    }

    // The probability p, given also rest = 1 - p, which near 1 holds more digits.
    DEVICE void emit_confidence(real p, real rest) const {
        if (!emits(CONFIDENCE)) return;
        const double value = rest < HALF ? 1 - double(rest) : double(p);
        result<double>(CONFIDENCE, instance) = spoilt ? double(NOT_A_NUMBER) : value;
    }
};

/* The recorder samples allocations by bytes, and adds up the live bytes of each Python stack. See docs/architecture.md.
 *
 * A *site* is a line of Python. A *cell* is a span of time, for which each stack keeps its lowest size. A *region* is a
 * mapping or a large block, which counts only as far as it is resident.
 *
 * Nothing that a hook reaches may allocate, take the GIL or the loader's lock, or be a cancellation point.
 */
#pragma once
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <time.h>

#include "table.h"

#pragma GCC visibility push(hidden)
#define EXPORT __attribute__((visibility("default")))
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define OUT_OF_LINE __attribute__((noinline, cold)) /* This spares the usual path from saving registers. */
#define COUNT(array) (sizeof(array) / sizeof *(array))

#define LARGE_BLOCK (4 << 20) /* From this size, a block is always sampled, and counts only as far as it is resident. */
/* From this size, each block gets its own random draw, and its size is counted even if it is not sampled. */
#define MEDIUM_BLOCK (32 << 10)
#define MAX_SAMPLES (1 << 17)
#define MAX_REGIONS 16384
#define FILTER_BITS (1 << 20)
#define BUCKETS (1 << 15)
#define MOMENT_BUCKETS (2 * MAX_MOMENTS)
#define MAX_NAME 2048
#define TAG_BITS 3 /* Since Python 3.14, a frame keeps flags in the low bits of its references. */

enum source { FROM_MALLOC, FROM_PYTHON, FROM_MMAP, FROM_RESERVATION };
enum line_format { LINES_3_7, LINES_3_10, LINES_3_11 };

/* Offsets into an interpreter's structs. leakrepro/probe/recorder/layouts.py has their values. -1 means none. */
struct layout {
    int32_t thread_frame, cframe_frame;
    int32_t frame_previous, frame_code, frame_instruction, frame_owner, frame_copy, entry_owner;
    int32_t code_file, code_name, code_first_line, code_lines, code_instructions, code_copies, line_format;
    int32_t object_header, text_kind_shift, ascii_data, text_data;
};

struct sample {
    uintptr_t address;
    int64_t size, weight; /* The weight of a block that is only counted is zero. */
    uint32_t next;
    uint16_t stack;
    uint8_t source;
    uint32_t period, past; /* `past` is an index into `pasts`, or zero if no other period has resized it. */
    const void *caller;    /* This code called malloc. */
};

/* The size that a block had when another period resized it. */
struct past {
    int64_t size;
    uint32_t period, before;
};

/* What a period has freed of the memory that other periods allocated at one site. */
struct release {
    int64_t bytes;
    uint32_t period, site;
};

/* An anonymous mapping, or a large block that is not all resident yet. */
struct region {
    uintptr_t start, end;
    int64_t resident;
    float scale;               /* One sampled mapping stands for this many. */
    uint16_t stack, untouched; /* A block has a second stack, for its untouched part. */
    bool is_block;
    /* It is measured this many more times whatever that costs, since it may be a brief temporary. */
    uint8_t early_measurements;
    uint32_t period;
};

/* The recorder's own notes on a stack, which the supervisor does not need. */
struct stack_state {
    uint32_t users;
    uint16_t next;
    uint16_t skipped_unwinds;
    uint8_t failed_unwinds, cells_survived;
    bool is_growing;
    uintptr_t unwound; /* This is the block whose callers are in `latest`, while it is alive. */
};

/* The sampling interval doubles while sampling takes more than its share of the time. */
struct pace {
    double since, spent;
    int doublings;
};

struct levels {
    int64_t resident, lowest_resident; /* These are estimates of all that is recorded. */
    int64_t exact, lowest_exact;       /* These are the true sizes of the blocks from malloc that were sampled or counted. */
};

struct malloc_reading {
    int64_t beside_blocks; /* This is what was in use beside a crest's blocks, when malloc was last asked. */
    double due;
};

/* A forked child gets all of this zeroed, so it starts with the recorder off. */
struct state {
    _Atomic uint64_t filter[FILTER_BITS / 64]; /* A clear bit tells `free` that the address is not sampled. */
    _Atomic bool is_on, has_stalled;
    _Atomic uint32_t region_count;
    struct table *table;
    struct levels levels;
    int64_t highest_exact;
    /* The indexes say whether the thread is native and whether the block is medium. So costly samples slow down the
     * sampling of only their own kind.
     */
    struct pace paces[2][2];
    double now, regions_due, unwinding_due;
    uint64_t ticks, ticks_per_cell;

    uint32_t sample_count, counted_blocks, samples_used, free_sample;
    uint32_t stack_limit, free_stack, stacks_until_sweep;
    uint32_t interned_count;

    /* For moments, every medium block is sampled. That is too slow for the user's own job. */
    bool wants_moments, has_risen;
    struct crest crest;
    struct malloc_reading malloc_reading;
    int64_t small_bytes; /* This is the part of `levels.resident` that is in small blocks, and so only an estimate. */

    bool has_periods;
    uint32_t period, past_count, release_count;

    bool has_layout;
    struct layout layout;
    uintptr_t busiest_thread;
    int busiest_lead;

    struct { uint64_t key; uint32_t site; } site_cache[4096];
    uint32_t sample_buckets[BUCKETS];
    uint16_t stack_buckets[MAX_STACKS];
    uint16_t moment_buckets[MOMENT_BUCKETS];
    uint64_t interned[1 << 17];
    unsigned char scratch[4096];
    struct stack_state stacks[MAX_STACKS];
    struct region regions[MAX_REGIONS];
    struct sample samples[MAX_SAMPLES];
    struct past pasts[1 << 18];
    struct release releases[1 << 18];
    uint32_t latest_release[MAX_SITES];
} __attribute__((aligned(65536)));

struct thread {
    int64_t countdown; /* The next sample is taken when small blocks have taken this many more bytes. */
    uint32_t random;
    uint8_t interval_bits; /* The countdown was drawn for an interval of two to this power. Zero means that it was not. */
    bool is_inside, is_ignored, is_native, is_cut_short;
    const void *caller;
    /* With periods, these tell a resize: the medium block that was last allocated, or is being reallocated. */
    uintptr_t newest;
    struct past moved;
    int64_t countdown_then;
};

struct range {
    uintptr_t start, end;
};

struct symbol {
    const char *name;
    void *hook, **original;
};

extern struct state state;
extern __thread struct thread thread __attribute__((tls_model("initial-exec")));
extern struct range interpreter;

static inline bool contains(struct range range, const void *address)
{
    return (uintptr_t)address - range.start < range.end - range.start;
}

static inline uint64_t mix(uint64_t hash, uint64_t value)
{
    hash = (hash ^ value) * 0x9e3779b97f4a7c15ULL;
    return hash ^ hash >> 32;
}

/* Neighbouring blocks get neighbouring bits, so the filter is mostly read from the cache. */
static inline uint32_t filter_index(uintptr_t address)
{
    return ((address >> 4) + (address >> 24)) % FILTER_BITS;
}

static inline bool may_be_sampled(const void *address)
{
    uint32_t index = filter_index((uintptr_t)address);
    return UNLIKELY(atomic_load_explicit(&state.filter[index / 64], memory_order_relaxed) >> index % 64 & 1);
}

static inline bool needs_noting(size_t size)
{
    return UNLIKELY(size >= MEDIUM_BLOCK || (thread.countdown -= (int64_t)size) < 0);
}

/* control.c */
bool lock(void);
void unlock(void);
double seconds_by(clockid_t clock);
double monotonic(void);

/* redirect.c */
int redirect(const struct symbol *symbols, size_t count, const void *only_in);
struct range object_around(const void *address);

/* hooks.c and objects.c */
extern int hooking_error;
void hook_objects(void);
void unhook_objects(void);

/* samples.c */
void update_paces(void);
void *note_allocation(void *address, size_t size, enum source source);
void note_free(const void *address, bool is_moving);

/* regions.c. The caller of these, and of all that follow apart from find_interpreter, must hold the lock. */
void add_region(struct region region);
bool remove_mappings(uintptr_t start, uintptr_t end, bool is_moving);
int64_t remove_block_region(uintptr_t start, int64_t size, bool is_moving);
void measure_regions(bool early_ones);

/* stacks.c */
uint16_t use_stack(const uint32_t *sites, int depth, enum kind kind, bool in_native_thread);
void book(uint16_t stack, int64_t bytes, bool is_moving);
void open_cell(void);

/* moments.c */
void start_moments(void);
void measure_crest(void);
void note_moment(uint16_t stack, int64_t size);
void note_present_moment(void);

/* periods.c */
void note_period_free(const struct sample *old, bool is_moving);
void note_period_allocation(uintptr_t address);

/* names.c */
uint32_t intern_name(const void *characters, size_t size, int width);
uint32_t intern_site(struct site site);

/* frames.c */
void find_interpreter(void);
int read_stack(uint32_t *sites, bool *in_native_thread);

/* native.c */
void consider_unwinding(uint16_t stack, uintptr_t address, size_t size);
void note_unwound_free(uint16_t stack, uintptr_t address);
void note_unwound_age(uint16_t stack, bool is_growing);

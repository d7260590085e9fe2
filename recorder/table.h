/* The table that the recorder writes and the supervisor reads. leakrepro/collect/recorder/table.py mirrors it. */
#pragma once
#include <stdint.h>

#define TABLE_MAGIC 0x316f727065726b6cULL
#define MAX_STACKS 16384
#define MAX_SITES 65536
#define NAME_BYTES (2 << 20)
#define MAX_DEPTH 96
#define OUTER_DEPTH 24 /* A deeper stack keeps this many of its outermost frames, and loses its middle. */
#define NATIVE_DEPTH 8
#define CELLS 96
#define MAX_MOMENTS 32768

enum kind {
    KIND_HEAP,      /* Blocks from malloc, and Python's objects. */
    KIND_UNTOUCHED, /* The part of large blocks that is not resident. */
    KIND_MAPPED,    /* The resident part of anonymous mappings. */
    KIND_POOL,      /* The resident part of mappings that were only reserved, as allocators do with their pools. */
};

/* A line of Python. `file` and `function` are offsets into `names`. Site 0 stands for frames that were left out. */
struct site {
    uint32_t file, function, line;
};

struct native_frame {
    uint32_t library, offset;
};

struct stack {
    uint64_t key; /* Zero marks a free slot. */
    int64_t bytes;
    /* The size at the peak is saved lazily, by the first change after it. Until then it is `bytes`. */
    int64_t bytes_at_peak;
    uint64_t peak_number;
    double variance; /* This is the sampling variance of `bytes`. */
    double sampled_time; /* This is when it last got a sample. */
    float dispersion; /* This is variance over bytes, as it last stood while the stack had any. */
    uint8_t kind, in_native_thread;
    uint16_t depth;
    uint32_t sites[MAX_DEPTH]; /* The innermost comes first. */
    float lows[CELLS];         /* The fewest bytes that it had in each cell of time. */
    /* The native callers of the latest block that was unwound, and of one that then outlived a whole cell. */
    struct native_frame latest[NATIVE_DEPTH], lasting[NATIVE_DEPTH];
};

struct crest {
    int64_t blocks;    /* The resident bytes of all mappings, and of all blocks that are medium or larger. */
    int64_t used;      /* This is `anonymous`, less the free space in malloc's heap. */
    int64_t anonymous; /* The process's anonymous memory, as the kernel counts it. */
};

/* The most that was held just before blocks of one stack and size were freed. */
struct moment {
    int64_t stack, size;
    int64_t own; /* The bytes of this stack. */
    struct crest crest;
};

struct header {
    uint64_t magic;
    uint32_t pid;
    uint32_t stack_count, site_count, name_bytes;
    uint32_t cell;
    uint32_t newest_stack; /* It has the untouched part of the newest large block. */
    uint32_t moment_count;
    int64_t peak_bytes;
    uint64_t peak_number;
    double peak_time;
    double cell_times[CELLS]; /* When each cell began, on the monotonic clock. */
};

struct table {
    struct header header;
    struct site sites[MAX_SITES];
    /* Each name is a uint16_t of its size in bytes, a byte with the width of its characters, and the characters.
     * A width of zero marks a path as the system spells it. */
    unsigned char names[NAME_BYTES];
    struct stack stacks[MAX_STACKS];
    struct moment moments[MAX_MOMENTS];
};

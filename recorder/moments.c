/* How much the process held at each part of its step. A sweep needs that, since the highest part hides the others.
 *
 * Memory is at a crest just before a run of frees. Each block of that run, known by its stack and its size, keeps the
 * highest crest that it has been part of. That tells apart even the parts of one native call, such as a backward pass.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "recorder.h"

#define TIME_SHARE 0.1 /* Asking malloc walks all its free blocks, so the answer is reused for a while. */
#define FREE_BYTES 8   /* This is the place of `fordblks` among the ten fields of both kinds of mallinfo. */

static struct wide { size_t fields[10]; } (*wide_mallinfo)(void);
static struct narrow { uint32_t fields[10]; } (*narrow_mallinfo)(void);

void start_moments(void)
{
    wide_mallinfo = dlsym(RTLD_DEFAULT, "mallinfo2");
    narrow_mallinfo = dlsym(RTLD_DEFAULT, "mallinfo");
    state.wants_moments = true;
}

static int64_t heap_free_bytes(void)
{
    if (wide_mallinfo)
        return (int64_t)wide_mallinfo().fields[FREE_BYTES];
    return narrow_mallinfo ? narrow_mallinfo().fields[FREE_BYTES] : 0;
}

/* Returns zero if it cannot be read. libc's own calls are cancellation points. */
static int64_t anonymous_bytes(void)
{
    char text[64] = "";
    long file = syscall(SYS_openat, AT_FDCWD, "/proc/self/statm", O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return 0;
    syscall(SYS_read, file, text, sizeof text - 1);
    syscall(SYS_close, file);
    int64_t pages[3] = {0}; /* These are all that is mapped, what is resident, and what of that is shared or a file. */
    int field = 0;
    for (const char *at = text; *at && field < 3; at++) {
        if (*at == ' ')
            field++;
        else
            pages[field] = 10 * pages[field] + *at - '0';
    }
    return (pages[1] - pages[2]) * getpagesize();
}

static void read_crest(struct crest *crest, struct malloc_reading *reading)
{
    measure_regions(true);
    crest->blocks = state.levels.resident - state.small_bytes;
    crest->anonymous = anonymous_bytes();
    double began = monotonic();
    if (began >= reading->due) {
        double worked = seconds_by(CLOCK_THREAD_CPUTIME_ID);
        int64_t free_bytes = heap_free_bytes(), after = anonymous_bytes(); /* Another thread may trim the heap. */
        reading->beside_blocks = (after < crest->anonymous ? after : crest->anonymous) - free_bytes - crest->blocks;
        reading->due = began + (seconds_by(CLOCK_THREAD_CPUTIME_ID) - worked) / TIME_SHARE;
    }
    crest->used = crest->blocks + reading->beside_blocks;
}

/* This may reorder the regions. */
void measure_crest(void)
{
    if (state.wants_moments)
        read_crest(&state.crest, &state.malloc_reading);
    state.has_risen = false;
}

static struct moment *find_moment(uint16_t stack, int64_t size)
{
    struct table *table = state.table;
    uint16_t *bucket;
    for (uint64_t at = mix(mix(1, stack), (uint64_t)size); *(bucket = &state.moment_buckets[at % MOMENT_BUCKETS]); at++) {
        struct moment *moment = &table->moments[*bucket - 1];
        if (moment->stack == stack && moment->size == size)
            return moment;
    }
    /* The rest of the table is kept for one more moment of each stack, which stands for all its other sizes. */
    if (size && table->header.moment_count >= MAX_MOMENTS - MAX_STACKS)
        return find_moment(stack, 0);
    state.stacks[stack].users++;
    table->moments[table->header.moment_count] = (struct moment){.stack = stack, .size = size};
    *bucket = (uint16_t)++table->header.moment_count;
    return &table->moments[*bucket - 1];
}

static void raise_to(int64_t *highest, int64_t value)
{
    if (value > *highest)
        *highest = value;
}

static void credit(struct moment *moment, const struct crest *crest)
{
    raise_to(&moment->crest.blocks, crest->blocks);
    raise_to(&moment->crest.used, crest->used);
    raise_to(&moment->crest.anonymous, crest->anonymous);
}

/* Credits the latest crest to a block or mapping that is about to be freed. */
void note_moment(uint16_t number, int64_t size)
{
    if (!state.wants_moments)
        return;
    /* A native thread's frames are those of whatever Python was doing meanwhile, which differs from run to run. */
    const struct stack *stack = &state.table->stacks[number];
    struct moment *moment = find_moment(stack->in_native_thread ? 0 : number, size);
    raise_to(&moment->own, stack->bytes);
    credit(moment, &state.crest);
}

/* Memory that is never freed has no other moment than this one, which has neither a stack nor a size. */
void note_present_moment(void)
{
    if (!state.wants_moments)
        return;
    /* The program may be in the middle of a free, so later crests must not reuse this reading. */
    struct malloc_reading reading = state.malloc_reading;
    struct crest present;
    read_crest(&present, &reading);
    credit(find_moment(0, 0), &present);
}

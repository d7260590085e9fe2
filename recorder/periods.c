/* Mark each sample with the *period* in which it was allocated, such as one test of a suite, and say which are alive.
 *
 * Period zero is nobody's. Nothing is sampled in it, but medium blocks are counted, since a later period may resize one.
 */
#define _GNU_SOURCE
#include <string.h>
#include <sys/uio.h>

#include "recorder.h"

#define SMALLEST_PAGE 4096
#define MOST_FIELDS 32
#define LONGEST_PREFIX 32 /* Python keeps up to this many bytes in front of an object, in the same block. */

/* leakrepro/probe/recorder/periods.py mirrors these two. */
struct part {
    int64_t address, period, stack, size, weight, whole, caller;
};

struct match {
    uint64_t index, block, is_field;
};

EXPORT void recorder_set_period(uint32_t period)
{
    if (!lock())
        return;
    state.has_periods = true;
    state.period = period;
    thread.countdown = thread.interval_bits = 0;
    thread.newest = thread.moved.size = 0;
    state.now = monotonic();
    update_paces();
    unlock();
}

static struct sample *sample_at(uintptr_t address)
{
    uint32_t number = may_be_sampled((void *)address) ? state.sample_buckets[filter_index(address) % BUCKETS] : 0;
    while (number && state.samples[number].address != address)
        number = state.samples[number].next;
    return number ? &state.samples[number] : NULL;
}

/* A period that resizes a block has allocated only the difference. */
static void inherit(struct sample *sample, struct past past)
{
    if (past.period == sample->period) {
        sample->past = past.before;
    } else if (state.past_count + 1 < COUNT(state.pasts)) {
        sample->past = ++state.past_count;
        state.pasts[sample->past] = past;
    }
}

static void log_release(const struct sample *old)
{
    uint32_t site = state.table->stacks[old->stack].sites[0], *latest = &state.latest_release[site];
    if (state.releases[*latest].period != state.period && state.release_count + 1 < COUNT(state.releases)) {
        *latest = ++state.release_count;
        state.releases[*latest] = (struct release){0, state.period, site};
    }
    if (state.releases[*latest].period == state.period)
        state.releases[*latest].bytes += old->weight;
}

/* realloc forgets the old block first. A dict or a set makes its new table first, and allocates nothing in between. */
void note_period_free(const struct sample *old, bool is_moving)
{
    bool is_medium = old->size >= MEDIUM_BLOCK;
    struct past past = {old->size, old->period, old->past};
    struct sample *newest = is_medium && thread.countdown_then == thread.countdown ? sample_at(thread.newest) : NULL;
    if (is_moving && is_medium) {
        thread.moved = past;
        thread.countdown_then = thread.countdown;
    } else if (newest && newest != old && newest->size >= old->size) {
        bool is_only_replaced = newest->size == old->size && newest->period != old->period;
        inherit(newest, is_only_replaced ? (struct past){old->size, 0, 0} : past);
    } else if (old->weight && state.period && old->period != state.period) {
        log_release(old);
    }
    if (is_medium)
        thread.newest = 0;
}

void note_period_allocation(uintptr_t address)
{
    struct sample *sample = sample_at(address);
    bool has_moved = thread.moved.size && thread.countdown_then == thread.countdown;
    if (sample && has_moved)
        inherit(sample, thread.moved);
    thread.moved.size = 0;
    thread.newest = has_moved ? 0 : address;
    thread.countdown_then = thread.countdown;
}

/* Copies out what each period has added to each live block. Returns the number of parts, which may be more than
 * `room`, or -1 if the recorder is off.
 */
EXPORT int64_t recorder_live_parts(struct part *parts, int64_t room)
{
    if (!lock())
        return -1;
    int64_t count = 0;
    for (const struct sample *s = &state.samples[1]; s <= &state.samples[state.samples_used]; s++) {
        struct past now = {s->address && s->weight ? s->size : 0, s->period, s->past};
        while (now.size) {
            struct past before = state.pasts[now.before];
            before.size = before.size < now.size ? before.size : now.size;
            int64_t size = now.size - before.size, weight = (int64_t)((double)size * (double)s->weight / (double)s->size);
            if (size && now.period && count++ < room)
                parts[count - 1] = (struct part){
                    (int64_t)s->address, now.period, s->stack, size, weight, s->size, (int64_t)s->caller};
            now = before;
        }
    }
    state.regions_due = 0;
    measure_regions(false);
    for (const struct region *r = state.regions; r < state.regions + state.region_count; r++)
        if (r->period && r->resident && count++ < room)
            parts[count - 1] = (struct part){
                (int64_t)r->start, r->period, r->stack, r->resident, (int64_t)((double)r->resident * r->scale), 0, 0};
    unlock();
    return count;
}

/* How many bytes a period freed that earlier periods had allocated at this site. */
EXPORT int64_t recorder_released(uint32_t period, uint32_t site)
{
    int64_t bytes = 0;
    for (uint32_t i = 1; i <= state.release_count; i++)
        if (state.releases[i].period == period && state.releases[i].site == site)
            bytes += state.releases[i].bytes;
    return bytes;
}

/* Fills `sites`, innermost first, and returns the depth. */
EXPORT int recorder_read_stack(uint16_t number, uint32_t *sites)
{
    const struct stack *stack = &state.table->stacks[number];
    memcpy(sites, stack->sites, stack->depth * sizeof *sites);
    return stack->depth;
}

/* Returns the line, and points to the names of the file and the function. */
EXPORT uint32_t recorder_read_site(uint32_t number, const unsigned char **names)
{
    struct site site = state.table->sites[number];
    names[0] = state.table->names + site.file;
    names[1] = state.table->names + site.function;
    return site.line;
}

/* Some objects are shorter than their type says, so a read into the next page is left to the kernel. */
static size_t read_fields(uintptr_t object, size_t size, uintptr_t *fields)
{
    size = size < MOST_FIELDS * sizeof *fields ? size : MOST_FIELDS * sizeof *fields;
    size_t in_page = SMALLEST_PAGE - object % SMALLEST_PAGE;
    struct iovec to = {fields, size}, from = {(void *)object, size};
    if (size > in_page && process_vm_readv((pid_t)state.table->header.pid, &to, 1, &from, 1, 0) == (ssize_t)size)
        return size / sizeof *fields;
    size = size < in_page ? size : in_page;
    memcpy(fields, (void *)object, size);
    return size / sizeof *fields;
}

static bool is_mapping(uintptr_t address)
{
    for (uint32_t i = address && address % SMALLEST_PAGE == 0 ? state.region_count : 0; i--;)
        if (state.regions[i].start == address)
            return true;
    return false;
}

/* Finds the sampled blocks that these Python objects lie in, or that one of their fields points to, as a list's does to
 * its items. `sizes` says how many bytes of each are fields. Returns the number of matches, which may be more than `room`.
 */
EXPORT int64_t recorder_match_objects(
    const uintptr_t *objects, const uint32_t *sizes, int64_t count, struct match *matches, int64_t room)
{
    if (!lock())
        return 0;
    int64_t found = 0;
    for (int64_t i = 0; i < count; i++) {
        for (uintptr_t prefix = 0; prefix <= LONGEST_PREFIX; prefix += 16) {
            const struct sample *sample = sample_at(objects[i] - prefix);
            if (sample && (uintptr_t)sample->size > prefix && found++ < room)
                matches[found - 1] = (struct match){(uint64_t)i, sample->address, false};
        }
        uintptr_t fields[MOST_FIELDS];
        for (size_t field = read_fields(objects[i], sizes[i], fields); field-- > 2;)
            if (fields[field] && (sample_at(fields[field]) || is_mapping(fields[field])) && found++ < room)
                matches[found - 1] = (struct match){(uint64_t)i, fields[field], true};
    }
    unlock();
    return found;
}

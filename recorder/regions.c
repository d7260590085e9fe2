/* Mappings and large blocks count as far as they are resident. Programs reserve far more than they write to. */
#define _GNU_SOURCE
#include <sys/mman.h>
#include <unistd.h>

#include "recorder.h"

#define TIME_SHARE (state.wants_moments ? 0.1 : 0.002)
/* One region gets this many calls of mincore. A larger one is estimated from evenly spaced parts. */
#define MOST_CALLS 1024
#define EARLY_MEASUREMENTS 4

/* Returns -1 if the kernel cannot tell. */
static int64_t resident_bytes(uintptr_t start, uintptr_t end)
{
    uintptr_t page = (uintptr_t)getpagesize(), first = start & -page, window = sizeof state.scratch * page;
    uintptr_t stride = window * (1 + (end - first) / window / MOST_CALLS), asked = 0, present = 0;
    for (uintptr_t at = first; at < end; at += stride) {
        size_t pages = ((end - at < window ? end - at : window) + page - 1) / page;
        if (mincore((void *)at, pages * page, state.scratch))
            return -1;
        for (size_t i = 0; i < pages; i++)
            present += state.scratch[i] & 1;
        asked += pages;
    }
    return present == asked ? (int64_t)(end - start) : (int64_t)((double)(end - start) * (double)present / (double)asked);
}

static void set_resident(struct region *region, int64_t resident, bool is_moving)
{
    int64_t gain = (int64_t)((double)resident * region->scale) - (int64_t)((double)region->resident * region->scale);
    region->resident = resident;
    book(region->stack, gain, is_moving);
    if (region->is_block)
        book(region->untouched, -gain, false);
}

/* Removes a region. The last one in the array takes its place. */
static void drop(struct region *region)
{
    state.stacks[region->is_block ? region->untouched : region->stack].users--;
    *region = state.regions[--state.region_count];
}

/* With `early_ones`, the newest are measured even if the others are not due. */
void measure_regions(bool early_ones)
{
    if (!state.region_count)
        return;
    double began = state.now = early_ones ? monotonic() : state.now;
    bool is_due = began >= state.regions_due;
    double worked = is_due ? seconds_by(CLOCK_THREAD_CPUTIME_ID) : 0; /* A wait for a core must not put off the next. */
    for (uint32_t i = is_due || early_ones ? state.region_count : 0; i--;) {
        struct region *region = &state.regions[i];
        if (!is_due && !region->early_measurements)
            continue;
        region->early_measurements -= early_ones && region->early_measurements;
        int64_t size = (int64_t)(region->end - region->start), resident = resident_bytes(region->start, region->end);
        set_resident(region, resident >= 0 ? resident : region->is_block ? size : region->resident, false);
        if (region->is_block && region->resident == size)
            drop(region);
    }
    if (is_due)
        state.regions_due = began + (seconds_by(CLOCK_THREAD_CPUTIME_ID) - worked) / TIME_SHARE;
}

void add_region(struct region region)
{
    bool is_large = region.end - region.start >= LARGE_BLOCK;
    region.early_measurements = is_large ? 1 + EARLY_MEASUREMENTS : 0;
    if (region.is_block) {
        book(region.untouched, (int64_t)(region.end - region.start), false);
        state.table->header.newest_stack = region.untouched;
    }
    state.regions[state.region_count++] = region;
    if (is_large) /* A block that was reallocated, or taken from the heap's free space, is resident from the start. */
        measure_regions(true);
}

static struct region *find_block(uintptr_t start)
{
    for (struct region *region = state.regions; region < state.regions + state.region_count; region++)
        if (region->start == start && region->is_block)
            return region;
    return NULL;
}

/* Returns the bytes of the block that are booked to its own stack. The regions are measured first, since the moment
 * before a large free is a likely peak.
 */
int64_t remove_block_region(uintptr_t start, int64_t size, bool is_moving)
{
    struct region *region = find_block(start);
    if (region)
        region->early_measurements = 1;
    measure_regions(true);
    if (!(region = find_block(start)))
        return size;
    int64_t resident = region->resident;
    book(region->untouched, resident - size, is_moving);
    drop(region);
    return resident;
}

/* Allocators unmap parts of their mappings, so a region can lose an end or be split. Returns whether any was there. */
bool remove_mappings(uintptr_t start, uintptr_t end, bool is_moving)
{
    bool has_found = false;
    end = (end + (uintptr_t)getpagesize() - 1) & -(uintptr_t)getpagesize();
    if (end - start >= LARGE_BLOCK)
        measure_regions(true);
    if (end - start >= MEDIUM_BLOCK)
        measure_crest();
    for (uint32_t i = state.region_count; i--;) {
        struct region *region = &state.regions[i], after = *region;
        if (region->is_block || region->end <= start || region->start >= end)
            continue;
        has_found = true;
        if (end - start >= MEDIUM_BLOCK)
            note_moment(region->stack, (int64_t)(end - start));
        if (end < region->end && state.region_count < MAX_REGIONS) {
            after.start = end;
            int64_t resident = resident_bytes(after.start, after.end);
            after.resident = resident < 0 ? 0 : resident < region->resident ? resident : region->resident;
            region->resident -= after.resident;
            state.stacks[after.stack].users++;
            state.regions[state.region_count++] = after;
        }
        int64_t resident = region->start < start ? resident_bytes(region->start, start) : 0;
        set_resident(region, resident < 0 ? 0 : resident, is_moving);
        if (region->start < start) {
            region->end = start;
        } else {
            note_unwound_free(region->stack, region->start);
            drop(region);
        }
    }
    return has_found;
}

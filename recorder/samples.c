/* Choose the samples, and keep them by address until they are freed.
 *
 * Samples fall at random on the bytes that a thread allocates, so each is weighted by the inverse of its chance. That
 * keeps every total unbiased, even though the interval changes.
 */
#include <errno.h>
#include <math.h>

#include "recorder.h"

#define LEAST_INTERVAL_BITS 14
#define MOST_DOUBLINGS 10
/* The interval doubles with each so many live samples, which keeps them within their table. */
#define SAMPLES_PER_DOUBLING 8192
#define MAX_COUNTED 16384
/* Each pace may take this share of the time. A period is short, so it needs more samples in that time. */
#define TIME_SHARE (state.has_periods ? 0.015 : 0.004)
#define SURE_IN_PERIOD (256 << 10) /* From this size, a period's block is always sampled. */
#define PACING_SECONDS 0.02
#define LONGEST_SAMPLE_SECONDS 100e-6 /* A thread that took longer was descheduled. */
#define USUAL_SAMPLE_SECONDS 20e-6    /* A sample is taken to cost this much if there was none to time. */
#define IDLE_COUNTDOWN (64 << 10)
#define LONGEST_COUNTDOWN (128 << 10) /* A longer one is drawn again, so that a thread soon sees a shorter interval. */

/* Returns a random number between 0 and 1, and never either of those. */
static double draw(void)
{
    if (!thread.random)
        thread.random = (uint32_t)mix((uintptr_t)&thread, (uint64_t)(monotonic() * 1e9)) | 1;
    thread.random ^= thread.random << 13;
    thread.random ^= thread.random >> 17;
    thread.random ^= thread.random << 5;
    return thread.random / 4294967296.0;
}

static int interval_bits(bool is_medium)
{
    int for_time = state.paces[thread.is_native][is_medium].doublings;
    int for_room = (int)((state.sample_count + state.region_count * (MAX_SAMPLES / MAX_REGIONS)) / SAMPLES_PER_DOUBLING);
    return LEAST_INTERVAL_BITS + (for_room > for_time ? for_room : for_time);
}

static void draw_countdown(void)
{
    thread.interval_bits = (uint8_t)interval_bits(false);
    thread.countdown = (int64_t)(-log(draw()) * (double)(1ULL << thread.interval_bits));
    thread.is_cut_short = thread.countdown > LONGEST_COUNTDOWN;
    if (thread.is_cut_short)
        thread.countdown = LONGEST_COUNTDOWN;
}

static double chance_of(size_t size, int bits)
{
    double intervals = (double)size / (double)(1ULL << bits);
    return size >= LARGE_BLOCK || intervals > 20 ? 1 : -expm1(-intervals);
}

static void idle(void)
{
    thread.countdown = IDLE_COUNTDOWN;
    thread.interval_bits = 0;
}

static bool wants_every_block(size_t size)
{
    if (state.has_periods)
        return size >= SURE_IN_PERIOD || !state.paces[thread.is_native][true].doublings;
    return state.wants_moments;
}

/* Returns the block's weight, or zero if it is not sampled. A small block is off the countdown already. */
static int64_t choose(size_t size)
{
    if (state.has_periods && !state.period) {
        if (size < MEDIUM_BLOCK)
            idle();
        return 0;
    }
    if (size >= MEDIUM_BLOCK) {
        bool takes_all = wants_every_block(size) && state.sample_count < MAX_SAMPLES / 2;
        double chance = takes_all ? 1 : chance_of(size, interval_bits(true));
        return draw() < chance ? (int64_t)((double)size / chance) : 0;
    }
    if (!thread.interval_bits) {
        draw_countdown();
        if (!needs_noting(size))
            return 0;
    }
    /* If the countdown was cut short, only the bytes beyond its end can have a sample. */
    bool is_sampled = size && (!thread.is_cut_short || draw() < chance_of((size_t)-thread.countdown, thread.interval_bits));
    int64_t weight = is_sampled ? (int64_t)((double)size / chance_of(size, thread.interval_bits)) : 0;
    draw_countdown();
    return weight;
}

static void keep_pace(struct pace *pace, double seconds)
{
    pace->spent += seconds < LONGEST_SAMPLE_SECONDS ? seconds : LONGEST_SAMPLE_SECONDS;
    double elapsed = state.now - pace->since;
    if (elapsed < PACING_SECONDS && pace->spent < 2 * TIME_SHARE * PACING_SECONDS)
        return;
    if (pace->spent > TIME_SHARE * elapsed && pace->doublings < MOST_DOUBLINGS)
        pace->doublings++;
    if (pace->spent == 0)
        pace->spent = USUAL_SAMPLE_SECONDS;
    for (; pace->doublings && 2 * pace->spent < TIME_SHARE * elapsed; pace->spent *= 2)
        pace->doublings--;
    *pace = (struct pace){state.now, 0, pace->doublings};
}

/* After imports the interval is long, and a loop that allocates little would wait long for a sample to shorten it. */
void update_paces(void)
{
    for (int i = 0; i < 4; i++)
        keep_pace(&state.paces[i / 2][i % 2], 0);
}

static void add_to_totals(const struct sample *sample, int sign, bool is_moving)
{
    state.table->stacks[sample->stack].variance += sign * (double)sample->weight * (double)(sample->weight - sample->size);
    *(sample->weight ? &state.sample_count : &state.counted_blocks) += (uint32_t)sign;
    struct levels *levels = &state.levels;
    levels->exact += sample->source == FROM_MALLOC ? sign * sample->size : 0;
    if (levels->exact < levels->lowest_exact && !is_moving)
        levels->lowest_exact = levels->exact;
    if (levels->exact > state.highest_exact)
        state.highest_exact = levels->exact;
    if (sample->size < MEDIUM_BLOCK)
        state.small_bytes += sign * sample->weight;
    else if (sign > 0)
        state.has_risen = true;
}

static void remove_sample(uintptr_t address, bool is_moving)
{
    uint32_t index = filter_index(address);
    bool is_bit_shared = false;
    for (uint32_t *link = &state.sample_buckets[index % BUCKETS]; *link;) {
        uint32_t number = *link;
        struct sample *sample = &state.samples[number];
        if (sample->address != address) {
            is_bit_shared |= filter_index(sample->address) == index;
            link = &sample->next;
            continue;
        }
        if (sample->weight && sample->size >= MEDIUM_BLOCK) {
            if (state.has_risen)
                measure_crest();
            note_moment(sample->stack, sample->size);
        }
        if (sample->weight) {
            bool is_large = sample->size >= LARGE_BLOCK;
            book(sample->stack, is_large ? -remove_block_region(address, sample->size, is_moving) : -sample->weight, is_moving);
            note_unwound_free(sample->stack, address);
            state.stacks[sample->stack].users--;
        }
        if (state.has_periods)
            note_period_free(sample, is_moving);
        add_to_totals(sample, -1, is_moving);
        *link = sample->next;
        sample->address = 0;
        sample->next = state.free_sample;
        state.free_sample = number;
    }
    if (!is_bit_shared)
        atomic_fetch_and_explicit(&state.filter[index / 64], ~(1ULL << index % 64), memory_order_relaxed);
}

static void insert_sample(struct sample sample)
{
    uint32_t number = state.free_sample ? state.free_sample : ++state.samples_used, index = filter_index(sample.address);
    state.free_sample = state.samples[number].next;
    sample.period = state.period;
    sample.caller = sample.source == FROM_MALLOC ? thread.caller : NULL;
    sample.next = state.sample_buckets[index % BUCKETS];
    state.samples[number] = sample;
    state.sample_buckets[index % BUCKETS] = number;
    atomic_fetch_or_explicit(&state.filter[index / 64], 1ULL << index % 64, memory_order_relaxed);
    add_to_totals(&sample, 1, false);
}

static void take_sample(uintptr_t address, size_t size, int64_t weight, enum source source)
{
    bool is_mapping = source >= FROM_MMAP, has_room = state.region_count < MAX_REGIONS;
    if (is_mapping ? !has_room : state.sample_count >= MAX_SAMPLES - MAX_COUNTED - 1)
        return;
    uint32_t sites[MAX_DEPTH];
    int depth = read_stack(sites, &thread.is_native);
    enum kind kind = source == FROM_RESERVATION ? KIND_POOL : is_mapping ? KIND_MAPPED : KIND_HEAP;
    uint16_t stack = use_stack(sites, depth, kind, thread.is_native);
    state.table->stacks[stack].sampled_time = state.now;
    struct region region = {.start = address, .end = address + size, .scale = 1, .stack = stack, .period = state.period};
    if (is_mapping) {
        region.scale = (float)weight / (float)size;
        add_region(region);
    } else {
        insert_sample((struct sample){address, (int64_t)size, weight, .stack = stack, .source = source});
        if (size >= LARGE_BLOCK && has_room && !state.has_periods) { /* A period is charged for untouched pages too. */
            region.is_block = true;
            region.untouched = use_stack(sites, depth, KIND_UNTOUCHED, thread.is_native);
            add_region(region);
        } else {
            book(stack, weight, false);
        }
    }
    if (source != FROM_PYTHON && !state.has_periods)
        consider_unwinding(stack, address, size);
}

/* `address` is null if the allocation failed. */
void *note_allocation(void *address, size_t size, enum source source)
{
    int error = errno;
    if (thread.is_ignored || !lock()) {
        idle();
        return address;
    }
    if (source < FROM_MMAP && may_be_sampled(address))
        remove_sample((uintptr_t)address, false); /* Its free was missed, or two hooks have seen this call. */
    int64_t weight = choose(size);
    if (address && weight) {
        double began = state.now = monotonic();
        take_sample((uintptr_t)address, size, weight, source);
        if (size < LARGE_BLOCK) /* A large block is always sampled, so a longer interval would not make it cheaper. */
            keep_pace(&state.paces[thread.is_native][size >= MEDIUM_BLOCK], monotonic() - began);
        measure_regions(false);
    } else if (address && size >= MEDIUM_BLOCK && source == FROM_MALLOC && state.counted_blocks < MAX_COUNTED) {
        insert_sample((struct sample){.address = (uintptr_t)address, .size = (int64_t)size, .source = source});
    }
    if (state.has_periods && size >= MEDIUM_BLOCK)
        note_period_allocation((uintptr_t)address);
    unlock();
    errno = error;
    return address;
}

/* A block that `is_moving` is being reallocated, so the brief dip does not count as a low. */
void note_free(const void *address, bool is_moving)
{
    int error = errno;
    if (lock()) {
        remove_sample((uintptr_t)address, is_moving);
        unlock();
    }
    errno = error;
}

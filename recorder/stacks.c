/* The live bytes of each stack: now, at the peak, and at their lowest in each cell of time. */
#include <string.h>

#include "recorder.h"

#define FIRST_LIMIT 1024
#define NOTABLE_BYTES (256 << 10) /* A stack that once kept this much is remembered while there is room. */

static int64_t bytes_at_peak(const struct stack *stack)
{
    return stack->peak_number == state.table->header.peak_number ? stack->bytes_at_peak : stack->bytes;
}

static bool is_worth_keeping(uint16_t number, float notable)
{
    const struct stack *stack = &state.table->stacks[number];
    bool is_notable = state.stacks[number].users || bytes_at_peak(stack);
    for (uint32_t cell = 0; cell <= state.table->header.cell && !is_notable; cell++)
        is_notable = stack->lows[cell] >= notable;
    return is_notable;
}

/* Most stacks only ever have temporaries. Their slots are used again, so a run of days does not fill the table. */
static void sweep(void)
{
    struct header *header = &state.table->header;
    float notable = state.stack_limit < MAX_STACKS ? NOTABLE_BYTES : (float)header->peak_bytes / 100;
    uint32_t kept = 0;
    memset(state.stack_buckets, 0, sizeof state.stack_buckets);
    state.free_stack = 0;
    for (uint16_t number = (uint16_t)header->stack_count; --number;) {
        struct stack *stack = &state.table->stacks[number];
        if (stack->key && is_worth_keeping(number, notable)) {
            state.stacks[number].next = state.stack_buckets[stack->key % MAX_STACKS];
            state.stack_buckets[stack->key % MAX_STACKS] = number;
            kept++;
        } else {
            stack->key = 0;
            state.stacks[number].next = (uint16_t)state.free_stack;
            state.free_stack = number;
        }
    }
    state.stack_limit = FIRST_LIMIT + kept + kept / 2 < MAX_STACKS ? FIRST_LIMIT + kept + kept / 2 : MAX_STACKS;
    state.stacks_until_sweep = FIRST_LIMIT;
}

/* Returns zero if the table is full. Slot zero has no frames, and takes all that has no slot of its own. */
static uint16_t take_slot(void)
{
    struct header *header = &state.table->header;
    if (state.stacks_until_sweep)
        state.stacks_until_sweep--;
    else if (!state.free_stack && header->stack_count >= state.stack_limit)
        sweep();
    uint16_t number = (uint16_t)state.free_stack;
    if (number)
        state.free_stack = state.stacks[number].next;
    else if (header->stack_count < MAX_STACKS)
        number = (uint16_t)header->stack_count++;
    return number;
}

/* Finds or adds the stack, and counts the caller as one of its `users`. */
uint16_t use_stack(const uint32_t *sites, int depth, enum kind kind, bool in_native_thread)
{
    uint64_t key = mix(1 + kind, (uint64_t)in_native_thread << 8);
    for (int i = 0; i < depth; i++)
        key = mix(key, sites[i]);
    key |= 1ULL << 63;
    uint16_t number = state.stack_buckets[key % MAX_STACKS];
    while (number && state.table->stacks[number].key != key)
        number = state.stacks[number].next;
    if (!number && (number = take_slot())) {
        struct stack *stack = &state.table->stacks[number];
        *stack = (struct stack){.kind = kind, .in_native_thread = in_native_thread, .depth = (uint16_t)depth};
        memcpy(stack->sites, sites, (size_t)depth * sizeof *sites);
        stack->key = key;
        state.stacks[number] = (struct stack_state){.next = state.stack_buckets[key % MAX_STACKS]};
        state.stack_buckets[key % MAX_STACKS] = number;
    }
    state.stacks[number].users++;
    return number;
}

/* Adds bytes to a stack, or takes them away, and updates the lows and the peak. */
void book(uint16_t number, int64_t bytes, bool is_moving)
{
    struct header *header = &state.table->header;
    struct stack *stack = &state.table->stacks[number];
    stack->bytes_at_peak = bytes_at_peak(stack);
    stack->peak_number = header->peak_number;
    stack->bytes += bytes;
    if ((float)stack->bytes < stack->lows[header->cell] && !is_moving)
        stack->lows[header->cell] = (float)stack->bytes;
    if (stack->kind == KIND_UNTOUCHED)
        return;
    struct levels *levels = &state.levels;
    levels->resident += bytes;
    if (levels->resident < levels->lowest_resident && !is_moving)
        levels->lowest_resident = levels->resident;
    if (levels->resident > header->peak_bytes) {
        header->peak_bytes = levels->resident;
        header->peak_number++;
        header->peak_time = state.now;
    }
}

/* Starts the next cell. When the cells run out, they are merged in pairs. */
void open_cell(void)
{
    struct header *header = &state.table->header;
    bool is_full = header->cell + 1 == CELLS;
    uint32_t cell = is_full ? CELLS / 2 : header->cell + 1;
    for (uint16_t number = 0; number < header->stack_count; number++) {
        struct stack *stack = &state.table->stacks[number];
        float *lows = stack->lows;
        if (number && !stack->key)
            continue;
        note_unwound_age(number, header->cell && lows[header->cell] > lows[header->cell - 1]);
        for (int i = 0; is_full && i < CELLS / 2; i++)
            lows[i] = lows[2 * i] < lows[2 * i + 1] ? lows[2 * i] : lows[2 * i + 1];
        lows[cell] = (float)stack->bytes;
        if (stack->bytes > 0)
            stack->dispersion = (float)(stack->variance / (double)stack->bytes);
    }
    for (int i = 0; is_full && i < CELLS / 2; i++)
        header->cell_times[i] = header->cell_times[2 * i];
    state.ticks_per_cell <<= is_full;
    header->cell_times[cell] = state.now;
    header->cell = cell;
}

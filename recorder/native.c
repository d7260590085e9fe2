/* Find the native callers of a stack's blocks.
 *
 * Unwinding is slow, so it is done for one block of a stack at a time. That block stands for the stack's growth only
 * once it has outlived a cell, since one line often makes temporaries too.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <string.h>
#include <unwind.h>

#include "recorder.h"

#define LEAST_BYTES (64 << 10)
#define MOST_SKIPPED 16
#define TIME_SHARE 0.002
#define MOST_INTERPRETER_FRAMES 4 /* An extension that calls PyMem_Malloc is within this many. */

/* Older unwinders take the loader's lock, whose holder may be waiting for the GIL. */
#if defined DLFO_STRUCT_HAS_EH_DBASE && __GNUC__ >= 12 && !defined __clang__
struct unwinding {
    struct native_frame *frames;
    int depth, in_interpreter;
};

static _Unwind_Reason_Code note_frame(struct _Unwind_Context *context, void *data)
{
    struct unwinding *unwinding = data;
    char *address = (char *)_Unwind_GetIP(context) - 1;
    struct dl_find_object found;
    if (contains(interpreter, address))
        return unwinding->depth || ++unwinding->in_interpreter > MOST_INTERPRETER_FRAMES ? _URC_END_OF_STACK : _URC_NO_REASON;
    if (_dl_find_object(address, &found))
        return _URC_END_OF_STACK;
    if (contains((struct range){(uintptr_t)found.dlfo_map_start, (uintptr_t)found.dlfo_map_end}, &interpreter))
        return _URC_NO_REASON; /* This is the recorder's own frame. */
    const struct link_map *library = found.dlfo_link_map;
    uint32_t name = intern_name(library->l_name, strnlen(library->l_name, MAX_NAME), 0);
    unwinding->frames[unwinding->depth++] = (struct native_frame){name, (uint32_t)((uintptr_t)address - library->l_addr)};
    return unwinding->depth < NATIVE_DEPTH ? _URC_NO_REASON : _URC_END_OF_STACK;
}

static void unwind(struct native_frame *frames)
{
    _Unwind_Backtrace(note_frame, &(struct unwinding){frames, 0, 0});
}
#else
static void unwind(struct native_frame *frames)
{
    (void)frames;
}
#endif

void consider_unwinding(uint16_t number, uintptr_t address, size_t size)
{
    struct stack *stack = &state.table->stacks[number];
    struct stack_state *own = &state.stacks[number];
    if (own->unwound || stack->bytes + (int64_t)size < LEAST_BYTES)
        return;
    if (state.now < state.unwinding_due && (size < LARGE_BLOCK || own->failed_unwinds))
        return;
    if (own->skipped_unwinds) {
        own->skipped_unwinds--;
        return;
    }
    double began = monotonic();
    memset(stack->latest, 0, sizeof stack->latest);
    unwind(stack->latest);
    own->unwound = address;
    own->cells_survived = 0;
    double seconds = monotonic() - began;
    state.unwinding_due = began + (seconds < 100e-6 ? seconds : 100e-6) / TIME_SHARE;
}

/* If the unwound block is freed, it was a temporary. A stack that does not grow is then tried ever more rarely, which
 * leaves the time to those that do. A stack that grows skips a random number of blocks, or it could meet the same
 * temporary in every step.
 */
void note_unwound_free(uint16_t number, uintptr_t address)
{
    struct stack_state *own = &state.stacks[number];
    if (own->unwound == address) {
        own->unwound = 0;
        own->failed_unwinds += own->failed_unwinds < 15;
        own->skipped_unwinds = (uint16_t)(own->is_growing ? (uint64_t)(state.now * 1e9) % MOST_SKIPPED : 1U << own->failed_unwinds);
    }
}

/* Called as each cell opens. An unwound block that has outlived a whole cell gives the stack its lasting callers. */
void note_unwound_age(uint16_t number, bool is_growing)
{
    struct stack *stack = &state.table->stacks[number];
    struct stack_state *own = &state.stacks[number];
    own->is_growing = is_growing;
    own->skipped_unwinds = is_growing ? own->skipped_unwinds % MOST_SKIPPED : own->skipped_unwinds;
    if (own->unwound && own->cells_survived++) {
        memcpy(stack->lasting, stack->latest, sizeof stack->lasting);
        own->unwound = 0;
    }
}

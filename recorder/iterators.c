/* Count the items that one instruction of the program asks an iterator for.
 *
 * Python asks for an item through a slot of the iterator's type. The probe has a hook put in that slot, and the hook
 * counts a call if the running frame is at a tally's instruction. No object and no frame is changed. Everything here
 * runs with the GIL held, so it needs no lock.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <sys/uio.h>
#include <unistd.h>

#include "recorder.h"

#define MAX_TALLIES 16
#define METH_FASTCALL 0x80
/* These offsets are the same in every release of Python 3. */
#define OB_TYPE 8
#define TP_AS_ASYNC 80
#define TP_ITERNEXT 224
#define AM_ANEXT 16

typedef void *(*next_function)(void *iterator);

/* This is `Counts` in leakrepro/probe/steps/tallies.py. */
struct counts {
    uint64_t items, refusals; /* An iterator refuses when it has ended, or by raising an exception. */
};

struct tally {
    uintptr_t code;
    ptrdiff_t first, last; /* One operation can span several instructions. These are their offsets in bytes. */
    pthread_t thread;
    bool is_asking; /* An iterator may ask another, as `zip` does, while the frame is still at the same instruction. */
    struct counts counts;
};

static struct tally tallies[MAX_TALLIES];
static unsigned open_tallies; /* This has one bit for each. */
static struct layout layout;
static uintptr_t (*thread_state)(void);
static long (*as_long)(void *number);
static void *none;

static uintptr_t word_at(uintptr_t object, ptrdiff_t offset)
{
    return *(uintptr_t *)(object + (uintptr_t)offset);
}

static unsigned tallies_at(uintptr_t code, ptrdiff_t offset)
{
    unsigned found = 0;
    for (unsigned left = open_tallies; left; left &= left - 1) {
        const struct tally *tally = &tallies[__builtin_ctz(left)];
        if (tally->code == code && tally->first <= offset && offset <= tally->last)
            found |= left & -left;
    }
    return found;
}

static unsigned tallies_of_running_frame(void)
{
    uintptr_t frame = word_at(thread_state(), layout.thread_frame);
    if (layout.cframe_frame >= 0)
        frame = word_at(frame, layout.cframe_frame);
    if (!frame)
        return 0;
    uintptr_t code = word_at(frame, layout.frame_code) & ~(uintptr_t)TAG_BITS;
    if (layout.line_format == LINES_3_11)
        return tallies_at(code, (ptrdiff_t)(word_at(frame, layout.frame_instruction) - code) - layout.code_instructions);
    int32_t instruction = *(int32_t *)(frame + (uintptr_t)layout.frame_instruction);
    return tallies_at(code, layout.line_format == LINES_3_10 ? 2 * instruction : instruction);
}

static __attribute__((noinline)) void *count_next(void *iterator, next_function original, unsigned found)
{
    unsigned asking = 0;
    for (; found; found &= found - 1) {
        struct tally *tally = &tallies[__builtin_ctz(found)];
        if (!tally->is_asking && pthread_equal(tally->thread, pthread_self())) {
            tally->is_asking = true;
            asking |= found & -found;
        }
    }
    void *item = original(iterator);
    for (; asking; asking &= asking - 1) {
        struct tally *tally = &tallies[__builtin_ctz(asking)];
        if (tally->is_asking) /* If not, it was closed meanwhile. */
            ++*(item ? &tally->counts.items : &tally->counts.refusals);
        tally->is_asking = false;
    }
    return item;
}

static __attribute__((noinline)) void *check_next(void *iterator, next_function original)
{
    unsigned found = tallies_of_running_frame();
    return found ? count_next(iterator, original, found) : original(iterator);
}

/* Each original function has a hook of its own for good, since callers and subtypes keep copies of a slot. */
#define EIGHT_HOOKS(DO, row) DO(row##0) DO(row##1) DO(row##2) DO(row##3) DO(row##4) DO(row##5) DO(row##6) DO(row##7)
#define ALL_HOOKS(DO) EIGHT_HOOKS(DO, 00) EIGHT_HOOKS(DO, 01) EIGHT_HOOKS(DO, 02) EIGHT_HOOKS(DO, 03)
#define DEFINE_HOOK(octal) \
    static void *hook_##octal(void *iterator) \
    { \
        return open_tallies ? check_next(iterator, originals[octal]) : originals[octal](iterator); \
    }
#define NAME_HOOK(octal) hook_##octal,

static next_function originals[32];
ALL_HOOKS(DEFINE_HOOK)
static const next_function hooks[COUNT(originals)] = {ALL_HOOKS(NAME_HOOK)};

/* The type must have `__next__`, or `__anext__` if `is_async`. Returns false if no hook is left for it. */
EXPORT bool recorder_hook_iterators(uintptr_t type, bool is_async)
{
    uintptr_t table = is_async ? word_at(type, TP_AS_ASYNC) : type;
    next_function *slot = (next_function *)(table + (is_async ? AM_ANEXT : TP_ITERNEXT));
    for (size_t i = 0; table && *slot && i < COUNT(hooks); i++) {
        if (!originals[i] || *slot == originals[i]) {
            originals[i] = *slot;
            *slot = hooks[i];
        }
        if (*slot == hooks[i])
            return true;
    }
    return false;
}

/* Returns the address of an object's type. The object may have been freed, and then the result is zero or nonsense. */
EXPORT uintptr_t recorder_type_at(uintptr_t object)
{
    uintptr_t type;
    struct iovec to = {&type, sizeof type}, from = {(void *)(object + OB_TYPE), sizeof type};
    return process_vm_readv(getpid(), &to, 1, &from, 1, 0) == sizeof type ? type : 0;
}

/* Returns the tally's number, or -1 if none is left. The caller keeps the code alive until it closes the tally. */
EXPORT int recorder_open_tally(const struct layout *tested, uintptr_t code, int first, int last, pthread_t thread,
                               const struct counts *so_far)
{
    int number = __builtin_ctz(~open_tallies);
    thread_state = dlsym(RTLD_DEFAULT, "PyThreadState_Get");
    if (number >= MAX_TALLIES || !thread_state)
        return -1;
    layout = *tested;
    tallies[number] = (struct tally){.code = code, .first = first, .last = last, .thread = thread, .counts = *so_far};
    open_tallies |= 1U << number;
    return number;
}

EXPORT void recorder_read_tally(int number, struct counts *counts)
{
    *counts = tallies[number].counts;
}

EXPORT void recorder_close_tally(int number)
{
    open_tallies &= ~(1U << number);
    tallies[number].is_asking = false;
}

/* This is a callback of sys.monitoring, which gives it a code object and two offsets. It turns off the events of every
 * instruction that has no tally. Both results are immortal, so they need no new reference.
 */
static void *on_branch(void *disable, void *const *arguments, ptrdiff_t count)
{
    return count == 3 && tallies_at((uintptr_t)arguments[0], as_long(arguments[1])) ? none : disable;
}

/* Returns that callback as a built-in function, which adds no frame to the program's stack. */
EXPORT void *recorder_branch_callback(void *disable, void *python_none)
{
    static struct {
        const char *name;
        void *function;
        int flags;
        const char *doc;
    } definition = {"on_branch", on_branch, METH_FASTCALL, NULL};
    void *(*new_function)(void *, void *, void *) = dlsym(RTLD_DEFAULT, "PyCFunction_NewEx");
    as_long = dlsym(RTLD_DEFAULT, "PyLong_AsLong");
    none = python_none;
    return new_function(&definition, disable, NULL);
}

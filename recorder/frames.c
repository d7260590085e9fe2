/* Read a Python stack from the interpreter's structs, without the GIL.
 *
 * A thread's own frames cannot change while it is in a hook, so it reads them directly. Another thread's may be freed
 * at any time, so they are copied by the kernel, which fails where a direct read would crash.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>
#include <sys/uio.h>

#include "recorder.h"

#define LONGEST_WALK 2048
#define FRAME_BYTES 112
#define CODE_BYTES 160
#define MOST_LEAD 64

struct range interpreter;
static uintptr_t (*own_thread_state)(void), code_type;
static int (*is_finalizing)(void);
static bool is_foreign; /* This is true while frames are read through the kernel. The lock guards it. */

void find_interpreter(void)
{
    own_thread_state = dlsym(RTLD_DEFAULT, "PyGILState_GetThisThreadState");
    is_finalizing = dlsym(RTLD_DEFAULT, "Py_IsFinalizing");
    is_finalizing = is_finalizing ? is_finalizing : dlsym(RTLD_DEFAULT, "_Py_IsFinalizing");
    code_type = (uintptr_t)dlsym(RTLD_DEFAULT, "PyCode_Type");
    interpreter = object_around(dlsym(RTLD_DEFAULT, "PyMem_SetAllocator"));
}

/* Returns a place where those bytes can be read, or null. `copy` must have room for them. */
static const unsigned char *view(uintptr_t address, size_t size, void *copy)
{
    if (!is_foreign || !address)
        return (const unsigned char *)address;
    struct iovec to = {copy, size}, from = {(void *)address, size};
    return process_vm_readv((pid_t)state.table->header.pid, &to, 1, &from, 1, 0) == (ssize_t)size ? copy : NULL;
}

static uintptr_t word_at(const unsigned char *bytes)
{
    uintptr_t word;
    return memcpy(&word, bytes, sizeof word), word;
}

static int32_t int_at(const unsigned char *bytes)
{
    int32_t number;
    return memcpy(&number, bytes, sizeof number), number;
}

static uintptr_t read_word(uintptr_t object, ptrdiff_t offset)
{
    uintptr_t copy;
    const unsigned char *bytes = object ? view(object + (uintptr_t)offset, sizeof copy, &copy) : NULL;
    return bytes ? word_at(bytes) : 0;
}

/* Interns a Python string. A long one loses its start, since the end of a path says most. */
static uint32_t read_name(uintptr_t text)
{
    const struct layout *layout = &state.layout;
    size_t length = read_word(text, layout->object_header);
    uint32_t flags = (uint32_t)read_word(text, layout->object_header + 16) >> layout->text_kind_shift;
    size_t width = flags & 7, kept = width && length > MAX_NAME / width ? MAX_NAME / width : length;
    bool is_compact = flags & 8, is_ascii = flags & 16;
    if (!is_compact || (width != 1 && width != 2 && width != 4))
        return 0;
    uintptr_t start = text + (uintptr_t)(is_ascii ? layout->ascii_data : layout->text_data) + (length - kept) * width;
    const unsigned char *characters = view(start, kept * width, state.scratch);
    return characters ? intern_name(characters, kept * width, (int)width) : 0;
}

struct reader {
    uintptr_t next, end;
    const unsigned char *at, *limit;
};

/* Returns -1 at the end. */
static int next_byte(struct reader *reader)
{
    if (reader->at == reader->limit) {
        size_t left = reader->end - reader->next, size = left < sizeof state.scratch ? left : sizeof state.scratch;
        reader->at = reader->limit = size ? view(reader->next, size, state.scratch) : NULL;
        if (!reader->at)
            return -1;
        reader->limit += size;
        reader->next += size;
    }
    return *reader->at++;
}

static int next_signed_varint(struct reader *reader)
{
    unsigned value = 0;
    for (int shift = 0, byte = 64; byte >= 64 && shift < 30; shift += 6)
        value |= (unsigned)((byte = next_byte(reader)) & 63) << shift;
    return value & 1 ? -(int)(value >> 1) : (int)(value >> 1);
}

/* Decodes a code object's line table. `offset` is in bytes of bytecode. An instruction that has no line gets that of
 * the one before.
 */
static uint32_t line_at(uintptr_t lines, uint32_t line, ptrdiff_t offset)
{
    const struct layout *layout = &state.layout;
    uintptr_t start = lines + (uintptr_t)layout->object_header + 16, size = read_word(lines, layout->object_header);
    struct reader reader = {start, start + (size < 1 << 24 ? size : 0), NULL, NULL};
    ptrdiff_t reached = 0;
    for (int byte; reached <= offset && (byte = next_byte(&reader)) >= 0;) {
        if (layout->line_format != LINES_3_11) {
            int change = (signed char)next_byte(&reader);
            reached += byte;
            bool applies = layout->line_format == LINES_3_7 ? reached <= offset : change != -128;
            line += applies ? (uint32_t)change : 0;
        } else if (byte & 128) { /* This starts an entry. The other bytes are its columns. */
            int form = byte >> 3 & 15;
            reached += 2 * ((byte & 7) + 1);
            line += (uint32_t)(form == 13 || form == 14 ? next_signed_varint(&reader) : form == 11 || form == 12 ? form - 10 : 0);
        }
    }
    return line;
}

static ptrdiff_t offset_in(const unsigned char *frame, uintptr_t code)
{
    const struct layout *layout = &state.layout;
    if (layout->line_format != LINES_3_11)
        return int_at(frame + layout->frame_instruction) * (layout->line_format == LINES_3_10 ? 2 : 1);
    uintptr_t first = code + (uintptr_t)layout->code_instructions;
    if (layout->frame_copy >= 0) /* Without the GIL, each thread runs its own copy of the bytecode. */
        first = read_word(read_word(code, layout->code_copies), 8 + 8 * (ptrdiff_t)int_at(frame + layout->frame_copy));
    return (ptrdiff_t)(word_at(frame + layout->frame_instruction) - first);
}

/* Returns false for a frame that the interpreter made for itself. */
static bool read_site(const unsigned char *frame, uint32_t *site)
{
    const struct layout *layout = &state.layout;
    if (layout->frame_owner >= 0 && frame[layout->frame_owner] >= layout->entry_owner)
        return false;
    unsigned char copy[CODE_BYTES];
    uintptr_t address = word_at(frame + layout->frame_code) & ~(uintptr_t)TAG_BITS;
    const unsigned char *code = view(address, (size_t)layout->code_lines + 8, copy);
    if (!code || word_at(code + layout->object_header - 8) != code_type || !int_at(code + layout->code_first_line))
        return false;
    uintptr_t file = word_at(code + layout->code_file), name = word_at(code + layout->code_name);
    uintptr_t lines = word_at(code + layout->code_lines);
    uint32_t first_line = (uint32_t)int_at(code + layout->code_first_line);
    ptrdiff_t offset = offset_in(frame, address);
    /* A code object's address is used again once it is freed, so what it refers to is part of the key. */
    uint64_t key = mix(mix(address ^ (uint64_t)offset << 44, file ^ name << 20), lines ^ (uint64_t)first_line << 44);
    size_t index = key % COUNT(state.site_cache);
    if (state.site_cache[index].key != key) {
        struct site found = {read_name(file), read_name(name), line_at(lines, first_line, offset)};
        state.site_cache[index].key = key;
        state.site_cache[index].site = found.file && found.function ? intern_site(found) : 0;
    }
    *site = state.site_cache[index].site;
    return true;
}

/* Fills `sites`, innermost first, and returns the depth. A stack that is too deep loses its middle. */
static int walk(uintptr_t thread_state, uint32_t *sites)
{
    const struct layout *layout = &state.layout;
    uintptr_t address = read_word(thread_state, layout->thread_frame);
    if (layout->cframe_frame >= 0)
        address = read_word(address, layout->cframe_frame);
    uint32_t outer[OUTER_DEPTH], site, previous = UINT32_MAX;
    int inner = MAX_DEPTH - OUTER_DEPTH, depth = 0;
    unsigned char copy[FRAME_BYTES];
    size_t size = layout->line_format == LINES_3_11 ? 80 : FRAME_BYTES;
    const unsigned char *frame;
    for (int i = 0; i < LONGEST_WALK && (frame = view(address, size, copy)); i++) {
        if (read_site(frame, &site) && site != previous) { /* A recursion is one stack, whatever its depth. */
            *(depth < inner ? &sites[depth] : &outer[(depth - inner) % OUTER_DEPTH]) = previous = site;
            depth++;
        }
        address = word_at(frame + layout->frame_previous);
    }
    int dropped = depth > MAX_DEPTH ? depth - MAX_DEPTH : 0;
    for (int i = inner; i < depth - dropped; i++)
        sites[i] = dropped && i == inner ? 0 : outer[(i - inner + dropped) % OUTER_DEPTH];
    return depth - dropped;
}

/* Chooses the busiest thread by a majority vote, so that a heartbeat thread does not replace the one that works. */
static void vote_for(uintptr_t thread_state)
{
    if (thread_state == state.busiest_thread)
        state.busiest_lead += state.busiest_lead < MOST_LEAD;
    else if (state.busiest_lead)
        state.busiest_lead--;
    else
        state.busiest_thread = thread_state;
}

/* Returns the depth. A native thread gets the frames of the Python thread that has lately allocated most. */
int read_stack(uint32_t *sites, bool *in_native_thread)
{
    *in_native_thread = false;
    if (!state.has_layout || is_finalizing()) /* Python frees the states of its daemon threads as it ends. */
        return 0;
    is_foreign = false;
    uintptr_t own = own_thread_state();
    int depth = walk(own, sites);
    if (depth) {
        vote_for(own);
        return depth;
    }
    *in_native_thread = is_foreign = true;
    return walk(state.busiest_thread, sites);
}

/* Tests a layout, and uses it if the caller's innermost frames have the expected lines and lengths of function names.
 */
EXPORT bool recorder_try_layout(const struct layout *layout, const uint32_t (*expected)[2], int count)
{
    if (!own_thread_state || !is_finalizing || !lock())
        return false;
    state.layout = *layout;
    is_foreign = true;
    is_foreign = read_word((uintptr_t)&layout, 0) != 0; /* A sandbox may forbid the kernel's copying. */
    uint32_t sites[MAX_DEPTH];
    bool is_right = walk(own_thread_state(), sites) >= count;
    for (int i = 0; is_right && i < count; i++) {
        struct site site = state.table->sites[sites[i]];
        is_right = site.line == expected[i][0] && state.table->names[site.function] == expected[i][1];
    }
    state.has_layout = is_right;
    state.busiest_thread = own_thread_state();
    unlock();
    return is_right;
}

#include "views.h"

enum { MAX_AXES = 64 };

INLINE void move(char *array, char *flat, size_t bytes, bool store)
{
    memcpy(store ? array : flat, store ? flat : array, bytes);
}

/* glibc makes longer copies with `rep movsb`, which AMD's processors run several times slower if the
 * target lies just after the source within a page. A large NumPy array lies so after a slot. */
enum { COPY_BYTES = 2048 };

INLINE void move_long(char *array, char *flat, size_t bytes, bool store)
{
    for (size_t at = 0; at < bytes; at += COPY_BYTES) {
        size_t some = MIN(COPY_BYTES, bytes - at);
        __asm__("" : "+r"(some)); /* A compiler that knew its bound might do the same. */
        move(array + at, flat + at, some, store);
    }
}

INLINE void move_each(char *array, ptrdiff_t stride, char *flat, size_t item, size_t count,
                      bool store)
{
    for (size_t i = 0; i < count; i++)
        move(array + (ptrdiff_t)i * stride, flat + i * item, item, store);
}

/* Some bytes of one element, from its byte first on. */
static void move_within(const view *v, char *element, size_t first, char *flat, size_t bytes,
                        bool store)
{
    size_t reverse = v->swap ? v->swap - 1u : 0;
    for (size_t i = 0; i < bytes; i++)
        move(element + ((first + i) ^ reverse), flat + i, 1, store);
}

/* Whole elements along the last axis. */
INLINE void move_line(const view *v, char *array, char *flat, size_t count, bool store)
{
    ptrdiff_t stride = v->strides[v->axes - 1];
    size_t item = v->item;
    if (v->swap)
        for (size_t i = 0; i < count; i++)
            move_within(v, array + (ptrdiff_t)i * stride, 0, flat + i * item, item, store);
    else if (stride == (ptrdiff_t)item)
        move_long(array, flat, count * item, store);
    else if (item == 2)
        move_each(array, stride, flat, 2, count, store);
    else if (item == 4)
        move_each(array, stride, flat, 4, count, store);
    else if (item == 8)
        move_each(array, stride, flat, 8, count, store);
    else
        move_each(array, stride, flat, item, count, store);
}

INLINE void move_strided(const view *v, size_t offset, char *flat, size_t bytes, bool store)
{
    size_t index[MAX_AXES], rest = offset / v->item, first = offset % v->item;
    int last = v->axes - 1;
    char *at = v->data;
    for (int axis = last; axis >= 0; axis--) {
        index[axis] = rest % (size_t)v->shape[axis];
        rest /= (size_t)v->shape[axis];
        at += (ptrdiff_t)index[axis] * v->strides[axis];
    }
    while (bytes) {
        size_t count = 1, moved = MIN(bytes, v->item - first);
        if (moved < v->item) {
            move_within(v, at, first, flat, moved, store);
        } else {
            count = MIN(bytes / v->item, (size_t)v->shape[last] - index[last]);
            moved = count * v->item;
            move_line(v, at, flat, count, store);
        }
        flat += moved, bytes -= moved, first = 0;
        index[last] += count;
        at += (ptrdiff_t)count * v->strides[last];
        for (int axis = last; axis > 0 && index[axis] == (size_t)v->shape[axis]; axis--) {
            at += v->strides[axis - 1] - v->shape[axis] * v->strides[axis];
            index[axis] = 0;
            index[axis - 1]++;
        }
    }
}

bool is_expanded(const view *v)
{
    for (int axis = 0; axis < v->axes; axis++)
        if (v->bytes && !v->strides[axis] && v->shape[axis] > 1)
            return true;
    return false;
}

/* The last view that starts at or before this place. */
static const view *find(row r, size_t place)
{
    size_t low = 0, high = r.count;
    while (high - low > 1) {
        size_t middle = (low + high) / 2;
        *(r.views[middle].start <= place ? &low : &high) = middle;
    }
    return r.views + low;
}

INLINE void move_row(row r, size_t offset, char *flat, size_t bytes, bool store)
{
    size_t place = row_start(r) + offset;
    for (const view *v = find(r, place); bytes; v++) {
        size_t within = place - v->start, some = MIN(bytes, v->bytes - within);
        if (some && v->axes)
            move_strided(v, within, flat, some, store);
        else if (some)
            move_long(v->data + within, flat, some, store);
        place += some, flat += some, bytes -= some;
    }
}

void row_read(row r, size_t offset, size_t bytes, void *into)
{
    move_row(r, offset, into, bytes, false);
}

void row_write(row r, size_t offset, size_t bytes, const void *from)
{
    move_row(r, offset, (char *)from, bytes, true);
}

const void *row_peek(row r, size_t offset, size_t bytes, void *scratch)
{
    size_t place = row_start(r) + offset;
    const view *v = find(r, place);
    if (!v->axes && place + bytes <= v->start + v->bytes)
        return v->data + (place - v->start);
    row_read(r, offset, bytes, scratch);
    return scratch;
}

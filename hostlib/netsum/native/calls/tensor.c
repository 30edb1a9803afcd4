/* Copies between a tensor's arrays and a row of bytes. */
#include "tensor.h"

uint64_t tensor_array_at(const ns_tensor *t, uint64_t at)
{
    uint64_t low = 0, high = t->count;
    while (low < high) {
        uint64_t middle = (low + high) / 2;
        if (t->spans[middle].stop <= at)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static const ns_strides *strides_of(const ns_tensor *t, uint64_t array)
{
    return t->strides ? t->strides[array] : NULL;
}

void *tensor_direct(const ns_tensor *t, uint64_t at, uint64_t size, size_t alignment)
{
    char *place;
    if (t->count) {
        uint64_t i = tensor_array_at(t, at);
        if (i == t->count || strides_of(t, i) || at < t->spans[i].first ||
            at + size > t->spans[i].stop)
            return NULL;
        place = t->arrays[i] + (at - t->spans[i].first);
    } else {
        place = t->data + at;
    }
    return (uintptr_t)place % alignment ? NULL : place;
}

INLINE void copy(char *array, char *row, size_t size, bool writing)
{
    memcpy(writing ? array : row, writing ? row : array, size);
}

/* A constant size is one move. */
INLINE void copy_item(const ns_strides *s, char *item, size_t from, size_t size, char *row,
                      bool writing)
{
    if (s->order) {
        for (size_t i = 0; i < size; i++) {
            if (s->order[from + i] >= 0)
                copy(item + s->order[from + i], row + i, 1, writing);
            else if (!writing)
                row[i] = 0;
        }
    } else if (size == 4) {
        copy(item + from, row, 4, writing);
    } else if (size == 8) {
        copy(item + from, row, 8, writing);
    } else {
        copy(item + from, row, size, writing);
    }
}

static void copy_strided(const ns_strides *s, char *array, uint64_t at, uint64_t size, char *row,
                         bool writing)
{
    uint64_t index[NS_MAX_AXES], items = at / s->item_bytes, from = at % s->item_bytes;
    int64_t offset = 0;
    for (int axis = s->axes; axis--; items /= s->shape[axis]) {
        index[axis] = items % s->shape[axis];
        offset += (int64_t)index[axis] * s->steps[axis];
    }
    for (uint64_t part; size; size -= part, row += part, from = 0) {
        part = MIN(size, s->item_bytes - from);
        copy_item(s, array + offset, from, part, row, writing);
        for (int axis = s->axes; axis--;) {
            offset += s->steps[axis];
            if (++index[axis] < s->shape[axis])
                break;
            offset -= (int64_t)s->shape[axis] * s->steps[axis];
            index[axis] = 0;
        }
    }
}

static void copy_row(const ns_tensor *t, uint64_t at, uint64_t size, char *row, bool writing)
{
    if (!t->count) {
        if (size && t->data + at != row)
            copy(t->data + at, row, size, writing);
        return;
    }
    uint64_t done = at, stop = at + size;
    for (uint64_t i = tensor_array_at(t, at); i < t->count && t->spans[i].first < stop; i++) {
        uint64_t first = MAX(t->spans[i].first, at), inside = first - t->spans[i].first;
        if (!writing)
            memset(row + (done - at), 0, first - done);
        done = MIN(t->spans[i].stop, stop);
        if (done > first && strides_of(t, i))
            copy_strided(t->strides[i], t->arrays[i], inside, done - first, row + (first - at),
                         writing);
        else if (done > first && t->arrays[i] + inside != row + (first - at))
            copy(t->arrays[i] + inside, row + (first - at), done - first, writing);
    }
    if (!writing)
        memset(row + (done - at), 0, stop - done);
}

void tensor_read(const ns_tensor *t, uint64_t at, uint64_t size, void *out)
{
    copy_row(t, at, size, out, false);
}

void tensor_write(const ns_tensor *t, uint64_t at, uint64_t size, const void *in)
{
    copy_row(t, at, size, (char *)in, true);
}

ns_extent tensor_extent(const ns_tensor *t, uint64_t size)
{
    if (!t->count)
        return (ns_extent){(uintptr_t)t->data, t->data ? (uintptr_t)t->data + size : 0};
    ns_extent all = {UINT64_MAX, 0};
    for (uint64_t i = 0; i < t->count; i++) {
        const ns_strides *s = strides_of(t, i);
        uint64_t first = (uintptr_t)t->arrays[i];
        uint64_t stop = first + (s ? s->item_bytes : t->spans[i].stop - t->spans[i].first);
        for (int axis = 0; s && axis < s->axes; axis++)
            *(s->steps[axis] < 0 ? &first : &stop) += (s->shape[axis] - 1) * (uint64_t)s->steps[axis];
        all = (ns_extent){MIN(all.first, first), MAX(all.stop, stop)};
    }
    return all;
}

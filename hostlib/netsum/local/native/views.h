/* Arrays of any layout and byte order, read and written as one row of native bytes. */
#ifndef VIEWS_H
#define VIEWS_H

#include "../../native/common.h"

/* One array. Its shape and strides are those of its buffer, which no reshaping changes. */
typedef struct {
    char *data;
    size_t start, bytes; /* its place among the bytes of a row */
    size_t item;         /* the bytes of an element */
    uint8_t swap;        /* the bytes of each number that is stored in reverse, or 0 */
    uint8_t type;        /* a number_type */
    uint32_t dtype;      /* tells all types apart, whatever their byte order */
    int axes;            /* 0 if the elements lie side by side, aligned and in native order */
    const ptrdiff_t *shape, *strides;
} view;

/* Arrays end to end. Offsets are those of the views' starts. */
typedef struct {
    const view *views;
    size_t count;
} row;

static inline size_t row_start(row r) { return r.count ? r.views[0].start : 0; }
static inline size_t row_bytes(row r)
{
    return r.count ? r.views[r.count - 1].start + r.views[r.count - 1].bytes - row_start(r) : 0;
}

/* One of the parts of a row that has equally many views for each. */
static inline row row_part(row whole, int parts, int index)
{
    size_t count = whole.count / (size_t)parts;
    return (row){count ? whole.views + count * (size_t)index : NULL, count};
}

/* Whether an array repeats its elements along an axis, as an expanded tensor does. */
bool is_expanded(const view *v);

/* offset counts from the row's start. A range may begin or end within an element. */
void row_read(row r, size_t offset, size_t bytes, void *into);
void row_write(row r, size_t offset, size_t bytes, const void *from);
/* The bytes where they lie if they can be used there, and otherwise a copy in scratch. */
const void *row_peek(row r, size_t offset, size_t bytes, void *scratch);

#endif

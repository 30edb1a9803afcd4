/* NumPy arrays as views. Every function needs the GIL. */
#ifndef ARRAYS_H
#define ARRAYS_H

#include "python.h"
#include "views.h"

/* ../library.py's table of a code for each dtype, and the latest answer from it. */
typedef struct {
    PyObject *codes, *attribute, *last_dtype;
    long last_code;
} dtypes;

enum { FEW_ARRAYS = 8 };

/* Arrays whose memory stays where it is until they are released. It must not be moved. */
typedef struct {
    size_t count;
    view *views;
    Py_buffer *buffers;
    view few_views[FEW_ARRAYS];
    Py_buffer few_buffers[FEW_ARRAYS];
} arrays;

/* An array with fields is not taken, since the gaps between them are not its own. */
typedef enum { TAKEN, HAS_FIELDS, RAISED } taking;

/* Only what is TAKEN is released. */
taking take_array(arrays *a, dtypes *types, PyObject *array, bool writable);
taking take_arrays(arrays *a, dtypes *types, PyObject *sequence, bool writable);
void release_arrays(arrays *a);

static inline row row_of(const arrays *a) { return (row){a->views, a->count}; }

#endif

#include "arrays.h"

#include <stdlib.h>

/* Returns -1 with an exception set, or -2 for a dtype with fields. */
static long code_of(dtypes *types, PyObject *array)
{
    PyObject *dtype = PyObject_GetAttr(array, types->attribute);
    if (!dtype)
        return -1;
    long code = types->last_code;
    if (dtype != types->last_dtype) {
        PyObject *found = PyObject_GetItem(types->codes, dtype);
        PyObject *before = types->last_dtype;
        code = found ? PyLong_AsLong(found) : -1;
        if (code != -1)
            types->last_code = code, types->last_dtype = dtype, dtype = before;
        Py_DecRef(found);
    }
    Py_DecRef(dtype);
    return code;
}

static bool is_contiguous(const Py_buffer *b)
{
    ssize_t stride = b->itemsize;
    for (int axis = b->ndim - 1; axis >= 0; stride *= b->shape[axis--])
        if (b->shape[axis] != 1 && b->strides[axis] != stride)
            return false;
    return true;
}

static view view_of(const Py_buffer *b, long code, size_t start)
{
    static const ptrdiff_t one = 1;
    view v = {.data = b->buf, .start = start, .bytes = (size_t)b->len, .item = (size_t)b->itemsize,
              .type = (uint8_t)code, .swap = (uint8_t)(code >> 8), .dtype = (uint32_t)(code >> 16)};
    bool aligned = !v.type || !((uintptr_t)v.data & (MIN(v.item, 8) - 1));
    if (aligned && !v.swap && is_contiguous(b))
        return v;
    v.axes = MAX(1, b->ndim);
    v.shape = b->ndim ? b->shape : &one;
    v.strides = b->ndim ? b->strides : &b->itemsize;
    while (v.axes > 1 && v.shape[v.axes - 1] == 1)
        v.axes--;
    return v;
}

static taking append(arrays *a, dtypes *types, PyObject *array, bool writable)
{
    long code = code_of(types, array);
    if (code < 0)
        return code == -1 ? RAISED : HAS_FIELDS;
    Py_buffer *buffer = &a->buffers[a->count];
    if (PyObject_GetBuffer(array, buffer, PyBUF_STRIDES | (writable ? PyBUF_WRITABLE : 0)))
        return RAISED;
    a->views[a->count] = view_of(buffer, code, row_bytes(row_of(a)));
    a->count++;
    return TAKEN;
}

static void make_empty(arrays *a)
{
    a->count = 0, a->views = a->few_views, a->buffers = a->few_buffers;
}

taking take_array(arrays *a, dtypes *types, PyObject *array, bool writable)
{
    make_empty(a);
    return append(a, types, array, writable);
}

taking take_arrays(arrays *a, dtypes *types, PyObject *sequence, bool writable)
{
    ssize_t count = PySequence_Size(sequence);
    make_empty(a);
    if (count > FEW_ARRAYS) {
        if (!(a->views = malloc((size_t)count * (sizeof(view) + sizeof(Py_buffer)))))
            return PyErr_NoMemory(), RAISED;
        a->buffers = (Py_buffer *)(a->views + count);
    }
    taking result = count < 0 ? RAISED : TAKEN;
    for (ssize_t i = 0; i < count && result == TAKEN; i++) {
        PyObject *array = PySequence_GetItem(sequence, i);
        result = array ? append(a, types, array, writable) : RAISED;
        Py_DecRef(array);
    }
    if (result != TAKEN)
        release_arrays(a);
    return result;
}

void release_arrays(arrays *a)
{
    for (size_t i = 0; i < a->count; i++)
        PyBuffer_Release(&a->buffers[i]);
    if (a->views != a->few_views)
        free(a->views);
}

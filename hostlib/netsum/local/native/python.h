/* The part of CPython's stable ABI that this library uses. No object's layout is among it, so the
 * library needs no Python headers, and one build serves every version. */
#ifndef PYTHON_H
#define PYTHON_H

#include <sys/types.h>

#include "../../native/common.h"

typedef struct PyObject PyObject;
typedef struct PyThreadState PyThreadState;

typedef struct {
    void *buf;
    PyObject *obj;
    ssize_t len, itemsize;
    int readonly, ndim;
    char *format;
    ssize_t *shape, *strides, *suboffsets;
    void *internal;
} Py_buffer;
enum { PyBUF_WRITABLE = 0x1, PyBUF_STRIDES = 0x18 };

typedef struct {
    const char *ml_name;
    void (*ml_meth)(void);
    int ml_flags;
    const char *ml_doc;
} PyMethodDef;
enum { METH_VARARGS = 0x1, METH_NOARGS = 0x4, METH_FASTCALL = 0x80 };

extern PyObject *PyExc_Exception, *PyExc_OSError, *PyExc_ValueError;

int PyArg_ParseTuple(PyObject *arguments, const char *format, ...);
PyObject *PyBool_FromLong(long value);
PyObject *PyBytes_FromStringAndSize(const char *bytes, ssize_t size);
PyObject *PyCFunction_NewEx(PyMethodDef *method, PyObject *self, PyObject *module);
void *PyCapsule_GetPointer(PyObject *capsule, const char *name);
PyObject *PyCapsule_New(void *pointer, const char *name, void (*destructor)(PyObject *));
PyObject *PyDict_GetItem(PyObject *dict, PyObject *key);
PyObject *PyDict_New(void);
int PyDict_SetItemString(PyObject *dict, const char *key, PyObject *value);
int PyErr_CheckSignals(void);
void PyErr_Clear(void);
int PyErr_ExceptionMatches(PyObject *type);
void PyErr_Fetch(PyObject **type, PyObject **value, PyObject **traceback);
PyObject *PyErr_NoMemory(void);
void PyErr_NormalizeException(PyObject **type, PyObject **value, PyObject **traceback);
PyObject *PyErr_Occurred(void);
void PyErr_Restore(PyObject *type, PyObject *value, PyObject *traceback);
PyObject *PyErr_SetFromErrno(PyObject *type);
void PyErr_SetString(PyObject *type, const char *message);
void PyEval_RestoreThread(PyThreadState *thread);
PyThreadState *PyEval_SaveThread(void);
int PyList_Append(PyObject *list, PyObject *item);
PyObject *PyList_New(ssize_t size);
long PyLong_AsLong(PyObject *number);
PyObject *PyLong_FromLong(long value);
void PyBuffer_Release(Py_buffer *buffer);
PyObject *PyObject_CallMethod(PyObject *object, const char *name, const char *format, ...);
PyObject *PyObject_GetAttr(PyObject *object, PyObject *name);
int PyObject_GetBuffer(PyObject *object, Py_buffer *buffer, int flags);
PyObject *PyObject_GetItem(PyObject *object, PyObject *key);
PyObject *PySequence_GetItem(PyObject *sequence, ssize_t index);
ssize_t PySequence_Size(PyObject *sequence);
PyObject *PyUnicode_InternFromString(const char *text);
PyObject *Py_BuildValue(const char *format, ...);
/* Both take NULL. */
void Py_DecRef(PyObject *object);
void Py_IncRef(PyObject *object);

#endif

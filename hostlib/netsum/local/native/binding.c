/* One rank's group as Python's built-in functions, since a small call through a foreign function
 * interface would cost more than the collective. ../library.py documents each. */
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>

#include "arrays.h"
#include "collectives.h"
#include "kernels.h"
#include "mail.h"
#include "wait.h"

/* The GIL guards every field but the group and the mailbox, which belong to their callers. */
typedef struct {
    group group;
    mailbox mailbox;
    dtypes types;
    PyObject *owner, *ops;
    pthread_t caller; /* the thread that is in a collective, or 0 */
    bool held;
    uint64_t timeout, began, nanoseconds, bytes;
} handle;

typedef struct {
    call call;
    handle *handle;
    PyThreadState *thread;
    bool raised;
} python_call;

typedef struct {
    transfer transfer;
    arrays arrays;
    PyObject *token;
} python_transfer;

static handle *handle_of(PyObject *self) { return PyCapsule_GetPointer(self, NULL); }
static PyObject *none(void) { return Py_BuildValue(""); }
static uint64_t nanoseconds(double seconds) { return (uint64_t)(MIN(seconds, 1e10) * 1e9); }

static PyObject *bytes_of(const void *data, size_t size)
{
    return PyBytes_FromStringAndSize(data, (ssize_t)size);
}

/* Runs the signal handlers, and lets the owner report a long wait. */
static bool attend(call *c, const rank_set *missing, uint64_t waited)
{
    python_call *p = (python_call *)c;
    PyEval_RestoreThread(p->thread);
    if (!PyErr_CheckSignals())
        Py_DecRef(PyObject_CallMethod(p->handle->owner, "on_wait", "Nd",
                                      bytes_of(missing, sizeof *missing), (double)waited / 1e9));
    if ((p->raised = PyErr_Occurred())) {
        PyObject *type, *value, *traceback;
        PyErr_Fetch(&type, &value, &traceback);
        PyErr_NormalizeException(&type, &value, &traceback);
        Py_DecRef(PyObject_CallMethod(p->handle->owner, "abort", "(O)", value));
        PyErr_Restore(type, value, traceback);
    }
    p->thread = PyEval_SaveThread();
    return !p->raised && c->group->header; /* A handler may have forked. */
}

/* Has the owner raise the error for a status. */
static void raise_for(handle *h, status why, const dispute *found)
{
    descriptor calls[MOST_RANKS];
    size_t count = why == MISMATCH ? (size_t)h->group.ranks : 0;
    for (size_t rank = 0; rank < count; rank++)
        calls[rank] = post_at(&h->group, h->group.step, (int)rank)->call;
    PyObject *detail = why == UNEVEN ? bytes_of(found, sizeof *found)
                                     : bytes_of(calls, count * sizeof *calls);
    Py_DecRef(PyObject_CallMethod(h->owner, "on_error", "iN", why, detail));
}

/* Makes a call that has been described. Returns false with an exception set. */
static bool make_call(python_call *p, row source, row target, uint64_t deadline)
{
    handle *h = p->handle;
    dispute found;
    h->caller = pthread_self();
    h->began = now();
    p->call.deadline = deadline ? deadline : h->began + h->timeout;
    p->call.attend_at = MIN(h->began + SLICE, p->call.deadline);
    p->thread = PyEval_SaveThread();
    status result = perform(&p->call, source, target, &found);
    PyEval_RestoreThread(p->thread);
    h->nanoseconds += now() - h->began;
    h->caller = 0;
    if (!result)
        h->bytes += row_bytes(source);
    else if (!p->raised)
        raise_for(h, result, &found);
    return !result;
}

static python_call new_call(handle *h, int kind, int op, int root)
{
    descriptor d = {.kind = (uint8_t)kind, .op = (uint8_t)op, .root = (uint8_t)root};
    return (python_call){.call = {.group = &h->group, .descriptor = d, .attend = attend},
                         .handle = h};
}

static status availability(const handle *h)
{
    if (!h->group.header)
        return CLOSED;
    return !h->caller ? DONE : pthread_equal(h->caller, pthread_self()) ? REENTERED : BUSY;
}

/* The end of a short cut that has met bad arguments, which are left to the usual checks. */
static PyObject *declined(void)
{
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception))
        return NULL;
    PyErr_Clear();
    return PyBool_FromLong(false);
}

/* Makes the call if nothing stands in its way, and says whether it did. */
static PyObject *make_if_fit(python_call *p, arrays *source, row target)
{
    const handle *h = p->handle;
    bool fit = !h->held && !availability(h)
               && !describe(&p->call, source->views, source->count, target);
    return fit && !make_call(p, row_of(source), target, 0) ? NULL : PyBool_FromLong(fit);
}

static PyObject *try_all_reduce(PyObject *self, PyObject *const *arguments, ssize_t count)
{
    handle *h = handle_of(self);
    PyObject *op = count == 2 ? PyDict_GetItem(h->ops, arguments[1]) : NULL;
    arrays a;
    if (!op || take_array(&a, &h->types, arguments[0], true) != TAKEN)
        return declined();
    python_call p = new_call(h, ALL_REDUCE, (int)PyLong_AsLong(op), 0);
    PyObject *result = make_if_fit(&p, &a, row_of(&a));
    release_arrays(&a);
    return result;
}

/* Whether two arrays are contiguous numbers of one type, and are either apart, or the smaller is
 * this rank's own part of the larger. */
static bool is_plain_pair(const view *a, const view *b, int rank)
{
    const view *part = a->bytes < b->bytes ? a : b, *whole = part == a ? b : a;
    uintptr_t from = (uintptr_t)part->data, start = (uintptr_t)whole->data;
    bool apart = from + part->bytes <= start || start + whole->bytes <= from;
    return a->type && a->type == b->type && !a->axes && !b->axes
           && (apart || from == start + (size_t)rank * part->bytes);
}

static PyObject *try_call(PyObject *self, PyObject *arguments)
{
    handle *h = handle_of(self);
    int kind, root = 0;
    PyObject *inputs, *outputs, *name = NULL, *op = NULL;
    arrays source, target;
    if (!PyArg_ParseTuple(arguments, "iOO|iO", &kind, &inputs, &outputs, &root, &name)
        || root < 0 || root >= h->group.ranks || (name && !(op = PyDict_GetItem(h->ops, name)))
        || take_arrays(&source, &h->types, inputs, false) != TAKEN)
        return declined();
    if (take_arrays(&target, &h->types, outputs, true) != TAKEN)
        return release_arrays(&source), declined();
    python_call p = new_call(h, kind, op ? (int)PyLong_AsLong(op) : NO_OP, root);
    bool plain = inputs == outputs || !source.count || !target.count
                 || is_plain_pair(source.views, target.views, h->group.rank);
    PyObject *result = plain ? make_if_fit(&p, &source, row_of(&target)) : declined();
    release_arrays(&target);
    release_arrays(&source);
    return result;
}

static PyObject *run_on(python_call *p, arrays *source, row target, double deadline)
{
    bool only_checks = deadline < 0;
    status state = only_checks ? DONE : availability(p->handle);
    if (state)
        return PyLong_FromLong(state);
    const char *fault = describe(&p->call, source->views, source->count, target);
    if (fault)
        return PyErr_SetString(PyExc_ValueError, fault), NULL;
    bool done = only_checks || make_call(p, row_of(source), target, nanoseconds(deadline));
    return done ? PyLong_FromLong(DONE) : NULL;
}

static PyObject *not_taken(taking why) { return why == RAISED ? NULL : PyLong_FromLong(DECLINED); }

static PyObject *take_and_run(python_call *p, PyObject *inputs, PyObject *outputs, double deadline)
{
    handle *h = p->handle;
    PyObject *result;
    arrays source, target;
    bool in_place = inputs == outputs || p->call.descriptor.kind == ALL_REDUCE_LIST;
    taking taken = take_arrays(&source, &h->types, inputs, in_place);
    if (taken != TAKEN)
        return not_taken(taken);
    if (in_place) {
        result = run_on(p, &source, row_of(&source), deadline);
    } else if ((taken = take_arrays(&target, &h->types, outputs, true)) == TAKEN) {
        result = run_on(p, &source, row_of(&target), deadline);
        release_arrays(&target);
    } else {
        result = not_taken(taken);
    }
    release_arrays(&source);
    return result;
}

static PyObject *run(PyObject *self, PyObject *arguments)
{
    handle *h = handle_of(self);
    int kind, op, root, quarter;
    double deadline;
    PyObject *inputs, *outputs, *terms;
    if (!PyArg_ParseTuple(arguments, "iOOiidpO", &kind, &inputs, &outputs, &op, &root, &deadline,
                          &quarter, &terms))
        return NULL;
    if (root < 0 || root >= h->group.ranks)
        return PyErr_SetString(PyExc_ValueError, "the root is not a rank of the group"), NULL;
    arrays feedback;
    taking taken = take_arrays(&feedback, &h->types, terms, false);
    if (taken != TAKEN)
        return not_taken(taken);
    python_call p = new_call(h, kind, op, root);
    p.call.descriptor.quarter = quarter, p.call.feedback = row_of(&feedback);
    PyObject *result = take_and_run(&p, inputs, outputs, deadline);
    release_arrays(&feedback);
    return result;
}

static PyObject *hold(PyObject *self, PyObject *arguments)
{
    int held;
    if (!PyArg_ParseTuple(arguments, "p", &held))
        return NULL;
    handle_of(self)->held = held;
    return none();
}

static PyObject *configure(PyObject *self, PyObject *arguments)
{
    handle *h = handle_of(self);
    double timeout;
    int crowded;
    if (!PyArg_ParseTuple(arguments, "dp", &timeout, &crowded))
        return NULL;
    h->timeout = nanoseconds(timeout), h->group.crowded = crowded;
    return none();
}

static PyObject *state(PyObject *self, PyObject *unused)
{
    (void)unused;
    return PyLong_FromLong(availability(handle_of(self)));
}

static PyObject *totals(PyObject *self, PyObject *unused)
{
    (void)unused;
    handle *h = handle_of(self);
    uint64_t spent = h->nanoseconds + (h->caller ? now() - h->began : 0);
    return Py_BuildValue("dK", (double)spent / 1e9, (unsigned long long)h->bytes);
}

static PyObject *failure(PyObject *self, PyObject *unused)
{
    (void)unused;
    group *g = &handle_of(self)->group;
    for (int rank = 0; g->header && rank < g->ranks && !has_failed(g); rank++)
        if (group_died(g, rank))
            group_blame(g, DIED, rank);
    uint32_t witness = g->header ? atomic_load(&g->header->witness) : 0;
    if (!witness)
        return none();
    const member *m = &g->members[witness - 1];
    const char *note = m->note;
    if (atomic_load(&m->failure) == GONE) {
        note = "";
        for (int rank = 0; rank < g->ranks && !*note; rank++)
            if (has_rank(&m->blamed, rank))
                note = g->members[rank].note;
    }
    return Py_BuildValue("iiNy", atomic_load(&m->failure), witness - 1,
                         bytes_of(&m->blamed, sizeof m->blamed), note);
}

/* Nobody reads a rank's note until it has failed or left. Says whether it was in time. */
static bool write_note(group *g, const char *note)
{
    if (!g->header || has_failed(g))
        return false;
    size_t length = MIN(strlen(note), NOTE_BYTES - 1);
    memcpy(g->members[g->rank].note, note, length);
    g->members[g->rank].note[length] = 0;
    return true;
}

static PyObject *leave_note(PyObject *self, PyObject *arguments)
{
    const char *note;
    if (!PyArg_ParseTuple(arguments, "y", &note))
        return NULL;
    if (*note)
        write_note(&handle_of(self)->group, note);
    return none();
}

static PyObject *relay(PyObject *self, PyObject *arguments)
{
    group *g = &handle_of(self)->group;
    const char *note;
    if (!PyArg_ParseTuple(arguments, "y", &note))
        return NULL;
    if (write_note(g, note))
        group_blame(g, RELAYED, g->rank);
    return none();
}

static PyObject *interrupt(PyObject *self, PyObject *unused)
{
    (void)unused;
    group *g = &handle_of(self)->group;
    if (g->header)
        group_blame(g, INTERRUPTED, g->rank);
    return none();
}

static PyObject *release(PyObject *self, PyObject *arguments)
{
    handle *h = handle_of(self);
    int leave;
    if (!PyArg_ParseTuple(arguments, "p", &leave))
        return NULL;
    status result = availability(h);
    if (leave && result)
        return PyLong_FromLong(result);
    if (leave) {
        group_leave(&h->group);
        mail_free(&h->mailbox);
    }
    group_release(&h->group);
    PyObject *owner = h->owner;
    if (!h->caller) {
        h->owner = NULL;
        Py_DecRef(owner);
    }
    return PyLong_FromLong(DONE);
}

static PyObject *post_transfer(PyObject *self, PyObject *arguments)
{
    handle *h = handle_of(self);
    PyObject *token, *parts;
    int sending, peer;
    long long tag;
    double deadline;
    if (!PyArg_ParseTuple(arguments, "OOpiLd", &token, &parts, &sending, &peer, &tag, &deadline))
        return NULL;
    python_transfer *p = malloc(sizeof *p);
    taking taken = p ? take_arrays(&p->arrays, &h->types, parts, !sending) : RAISED;
    if (taken != TAKEN) {
        PyObject *result = p ? not_taken(taken) : PyErr_NoMemory();
        free(p);
        return result;
    }
    Py_IncRef(p->token = token);
    p->transfer = (transfer){.sending = sending, .peer = peer, .tag = tag,
                             .row = row_of(&p->arrays), .deadline = nanoseconds(deadline)};
    mail_post(&h->mailbox, &p->transfer);
    return PyLong_FromLong(DONE);
}

static PyObject *progress(PyObject *self, PyObject *unused)
{
    (void)unused;
    handle *h = handle_of(self);
    PyThreadState *thread = PyEval_SaveThread();
    transfer *t = mail_progress(&h->mailbox);
    PyEval_RestoreThread(thread);
    PyObject *ended = PyList_New(0);
    while (t) {
        python_transfer *p = (python_transfer *)t;
        PyObject *item = Py_BuildValue("Niin", p->token, t->status, t->peer, (ssize_t)t->bytes);
        if (ended && (!item || PyList_Append(ended, item)))
            Py_DecRef(ended), ended = NULL;
        Py_DecRef(item);
        t = t->next;
        release_arrays(&p->arrays);
        free(p);
    }
    return ended;
}

static PyObject *nudge(PyObject *self, PyObject *arguments)
{
    handle *h = handle_of(self);
    int closing;
    if (!PyArg_ParseTuple(arguments, "p", &closing))
        return NULL;
    if (closing)
        h->mailbox.closing = true;
    if (h->group.header)
        mail_interrupt(&h->mailbox);
    return none();
}

static void destroy(PyObject *capsule)
{
    handle *h = handle_of(capsule);
    group_release(&h->group);
    PyObject *held[] = {h->owner, h->ops, h->types.codes, h->types.attribute, h->types.last_dtype};
    for (size_t i = 0; i < sizeof held / sizeof *held; i++)
        Py_DecRef(held[i]);
    free(h);
}

#define METHOD(name, flags) {#name, (void (*)(void))name, flags, NULL}
#define EXPORTED __attribute__((visibility("default")))

static PyObject *methods_of(PyObject *capsule)
{
    static PyMethodDef methods[] = {
        METHOD(try_all_reduce, METH_FASTCALL),
        METHOD(try_call, METH_VARARGS),    METHOD(run, METH_VARARGS),
        METHOD(hold, METH_VARARGS),        METHOD(configure, METH_VARARGS),
        METHOD(state, METH_NOARGS),        METHOD(totals, METH_NOARGS),
        METHOD(failure, METH_NOARGS),      METHOD(interrupt, METH_NOARGS),
        METHOD(release, METH_VARARGS),     METHOD(post_transfer, METH_VARARGS),
        METHOD(progress, METH_NOARGS),     METHOD(nudge, METH_VARARGS),
        METHOD(relay, METH_VARARGS),       METHOD(leave_note, METH_VARARGS),
    };
    PyObject *dict = PyDict_New();
    for (size_t i = 0; dict && i < sizeof methods / sizeof *methods; i++) {
        PyObject *function = PyCFunction_NewEx(&methods[i], capsule, NULL);
        if (!function || PyDict_SetItemString(dict, methods[i].ml_name, function))
            Py_DecRef(dict), dict = NULL;
        Py_DecRef(function);
    }
    return dict;
}

EXPORTED size_t ns_local_bytes(int ranks) { return group_bytes(ranks); }

/* Returns the functions by name. The owner is kept until release. */
EXPORTED PyObject *ns_local_open(int file, int rank, int ranks, PyObject *owner, PyObject *codes,
                                 PyObject *ops)
{
    handle *h = calloc(1, sizeof *h);
    PyObject *capsule = h ? PyCapsule_New(h, NULL, destroy) : PyErr_NoMemory(), *methods = NULL;
    if (!capsule)
        return free(h), NULL;
    Py_IncRef(h->owner = owner), Py_IncRef(h->ops = ops), Py_IncRef(h->types.codes = codes);
    h->mailbox.group = &h->group;
    if ((errno = group_open(&h->group, file, rank, ranks)))
        PyErr_SetFromErrno(PyExc_OSError);
    else if ((h->types.attribute = PyUnicode_InternFromString("dtype")))
        methods = methods_of(capsule);
    Py_DecRef(capsule);
    return methods;
}

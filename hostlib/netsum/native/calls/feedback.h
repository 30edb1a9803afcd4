/* The feedback of a call that leaves no remainder: it is added to the input, and then zeroed. */
#ifndef FEEDBACK_H
#define FEEDBACK_H

#include "../netsum.h"

static inline bool has_feedback(const ns_call *call)
{
    return call->feedback.data || call->feedback.count;
}

/* Copies count elements of the input from first on, plus their feedback if the call has any. */
void feedback_read_input(const ns_call *call, uint64_t first, uint64_t count, void *out);
void feedback_clear(const ns_call *call, uint64_t first, uint64_t count);

#endif

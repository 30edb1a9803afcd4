/* Feedback may have any layout, so it is read and written a block at a time. */
#include "feedback.h"

#include "../codec/floats.h"
#include "tensor.h"

void feedback_read_input(const ns_call *call, uint64_t first, uint64_t count, void *out)
{
    ns_type type = call->plan->type;
    tensor_read(&call->input, first * type.bytes, count * type.bytes, out);
    for (uint64_t at = 0; has_feedback(call) && at < count; at += NS_BLOCK) {
        float feedback[NS_BLOCK];
        size_t length = MIN(NS_BLOCK, count - at);
        tensor_read(&call->feedback, 4 * (first + at), 4 * length, feedback);
        add_floats(type.dtype, feedback, length, (char *)out + at * type.bytes);
    }
}

void feedback_clear(const ns_call *call, uint64_t first, uint64_t count)
{
    static const float zeros[NS_BLOCK];
    for (uint64_t at = 0; has_feedback(call) && at < count; at += NS_BLOCK)
        tensor_write(&call->feedback, 4 * (first + at), 4 * MIN(NS_BLOCK, count - at), zeros);
}

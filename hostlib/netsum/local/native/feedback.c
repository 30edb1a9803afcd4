#include "feedback.h"

#include "halves.h"
#include "kernels.h"

enum { AT_ONCE = 512 };

typedef union {
    float floats[AT_ONCE];
    uint16_t halves[AT_ONCE];
} elements;

bool feedback_fits(row feedback, row source)
{
    const view *terms = feedback.views, *in = source.views;
    return !feedback.count
           || (feedback.count == 1 && source.count == 1 && terms->type == FLOAT32
               && FLOAT16 <= in->type && in->type <= FLOAT32
               && terms->bytes / terms->item == in->bytes / in->item);
}

static void add(number_type type, const float *terms, size_t count, elements *x)
{
    if (type == FLOAT32)
        for (size_t i = 0; i < count; i++)
            x->floats[i] += terms[i];
    else if (type == FLOAT16)
        for (size_t i = 0; i < count; i++)
            x->halves[i] = to_float16(from_float16(x->halves[i]) + terms[i]);
    else
        for (size_t i = 0; i < count; i++)
            x->halves[i] = to_bfloat16(from_bfloat16(x->halves[i]) + terms[i]);
}

void read_with_feedback(row source, row feedback, size_t offset, size_t bytes, void *into)
{
    if (!feedback.count) {
        row_read(source, offset, bytes, into);
        return;
    }
    size_t item = source.views->item;
    uint64_t modes = enter_ieee();
    for (size_t at = 0; at < bytes; at += AT_ONCE * item) {
        size_t count = MIN(AT_ONCE, (bytes - at) / item);
        float terms[AT_ONCE];
        elements x;
        row_read(source, offset + at, count * item, &x);
        row_read(feedback, (offset + at) / item * sizeof *terms, count * sizeof *terms, terms);
        add(source.views->type, terms, count, &x);
        memcpy((char *)into + at, &x, count * item);
    }
    leave_ieee(modes);
}

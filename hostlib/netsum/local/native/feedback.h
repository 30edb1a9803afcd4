/* A sum's input with its rank's feedback added, which is never stored whole. */
#ifndef FEEDBACK_H
#define FEEDBACK_H

#include "views.h"

/* feedback is empty, or has a float32 for each element of a source of narrow floats. */
bool feedback_fits(row feedback, row source);
/* As row_read, of whole elements. Each sum is rounded to the source's type. */
void read_with_feedback(row source, row feedback, size_t offset, size_t bytes, void *into);

#endif

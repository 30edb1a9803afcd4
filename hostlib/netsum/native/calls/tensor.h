/* A tensor of any layout, as a row of bytes in C order and native byte order. */
#ifndef TENSOR_H
#define TENSOR_H

#include "../netsum.h"

/* The first array that ends after this byte, or the count. */
uint64_t tensor_array_at(const ns_tensor *t, uint64_t at);
/* Where these bytes lie, if they can be used there as elements of this size. Otherwise NULL. */
void *tensor_direct(const ns_tensor *t, uint64_t at, uint64_t size, size_t alignment);
void tensor_read(const ns_tensor *t, uint64_t at, uint64_t size, void *out);
void tensor_write(const ns_tensor *t, uint64_t at, uint64_t size, const void *in);
/* The addresses between which all of the tensor lies. size is that of a tensor in one piece. */
ns_extent tensor_extent(const ns_tensor *t, uint64_t size);

#endif

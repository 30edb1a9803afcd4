/* What every file of the library shares: the API, and a few macros and helpers. */
#ifndef NETSUM_H
#define NETSUM_H

#include "common.h"

/* Only the API is exported, so the calls made for every packet go through no symbol table. */
#pragma GCC visibility push(default)
#include "api.h"
#pragma GCC visibility pop

/* A bijection in which every input bit moves about half of the output bits. */
static inline uint32_t mix(uint32_t x)
{
    x = (x ^ (x >> 16)) * 0x85ebca6bu;
    x = (x ^ (x >> 13)) * 0xc2b2ae35u;
    return x ^ (x >> 16);
}

#endif

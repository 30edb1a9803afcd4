/* The method of each ns_method. */
#ifndef METHODS_H
#define METHODS_H

#include "state.h"

extern const method copy_method, rank_order_method, blocks_method, limbs_method, keys_method,
    quarter_method;

static inline const method *method_of(const ns_call *call)
{
    switch (call->plan->method) {
    case NS_RANK_ORDER: return &rank_order_method;
    case NS_BLOCKS: return &blocks_method;
    case NS_LIMBS: return &limbs_method;
    case NS_KEYS: return &keys_method;
    case NS_QUARTER: return &quarter_method;
    default: return &copy_method;
    }
}

#endif

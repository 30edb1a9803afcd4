/* A fixed window, as other systems have: it slides over the chunks, and nothing on the path moves
 * it. So it needs no pings. */
#ifndef FIXED_WINDOW_H
#define FIXED_WINDOW_H

#include "../state.h"

static inline bool has_fixed_window(const ns_engine *e)
{
    return e->config.fixed_window;
}

/* Leaves the congestion window no room to shrink below the configured one. */
static inline void fixed_window_pin(ns_engine *e)
{
    e->congestion.min_cwnd = e->config.window;
}

#endif

/* The delegate, which acts for its rack at level 1 as a worker does for itself at level 0. */
#ifndef DELEGATE_H
#define DELEGATE_H

#include "state.h"

void delegate_send_up(ns_engine *e, uint64_t position, const sum *s);
size_t delegate_write_sum(ns_engine *e, uint64_t position, uint8_t kind, uint8_t *packet);
void delegate_on_ask(ns_engine *e, const header *h, uint64_t position);

#endif

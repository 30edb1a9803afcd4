/* The transmitter, which turns the outbox's entries into packets. */
#ifndef TRANSMIT_H
#define TRANSMIT_H

#include "state.h"

/* Writes the packet of the first entry that still calls for one. Returns its size, or 0. */
size_t transmit_next(ns_engine *e, uint8_t *packet);

#endif

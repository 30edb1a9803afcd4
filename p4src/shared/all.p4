// Everything that the architectures share, in dependency order.

#include "sizes.p4"
#include "headers.p4"
#include "keys.p4"
#include "metadata.p4"

#include "../stateful/slot_words.p4"
#include "../stateful/baselines.p4"

#include "forwarding.p4"
#include "members.p4"
#include "pages.p4"
#include "racks.p4"
#include "tracker.p4"
#include "slots.p4"
#include "routes.p4"
#include "ingress.p4"
#include "queues.p4"
#include "egress.p4"

/* Two switches. Each rank sends all its packets by one of them, and the ranks need not agree. */

byte second;            /* the ranks that use the second switch */
byte cut;               /* those that cannot reach the first. For all of them, it has died */
hidden int way;         /* the switch of this step's packets */
hidden int muted;       /* they do not get there */

#define BY_SECOND 128   /* in the flags of a packet in flight */
#define IS_CUT(rank) (!way && cut & BIT(rank))
#define act_as(rank) way = second >> (rank) & 1; muted = IS_CUT(rank)

/* A rank that is cut off finds that out, and its AVOID tells the others. Each leaves in its own time. */
#define LEAVERS (~second & (cut && HAS(AVOID) -> FULL : cut))

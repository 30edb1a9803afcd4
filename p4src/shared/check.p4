// The check's constants, for the one place where the switch works on a check: slot_maxima.p4.
// The compiler works them all out, modulo the prime.

const int CHECK_PRIME = 16777141;
const int CHECK_BASE = 686;

// Powers of the base.
const int POWER1 = CHECK_BASE;
const int POWER2 = POWER1 * POWER1 % CHECK_PRIME;
const int POWER4 = POWER2 * POWER2 % CHECK_PRIME;
const int POWER8 = POWER4 * POWER4 % CHECK_PRIME;
const int POWER16 = POWER8 * POWER8 % CHECK_PRIME;
const int POWER32 = POWER16 * POWER16 % CHECK_PRIME;
const int POWER64 = POWER32 * POWER32 % CHECK_PRIME;
const int POWER128 = POWER64 * POWER64 % CHECK_PRIME;
const int POWER256 = POWER128 * POWER128 % CHECK_PRIME;
const int POWER512 = POWER256 * POWER256 % CHECK_PRIME;
const int POWER1024 = POWER512 * POWER512 % CHECK_PRIME;
const int POWER2048 = POWER1024 * POWER1024 % CHECK_PRIME;

// The weight of the first word in each part of the payload (see sizes.p4), and past the last.
#define PAST_PART(n) (WEIGHT_AT##n * (WORDS / n % 2 * (POWER##n - 1) + 1) % CHECK_PRIME)
const int WEIGHT_AT2048 = CHECK_BASE;
const int WEIGHT_AT1024 = PAST_PART(2048);
const int WEIGHT_AT512 = PAST_PART(1024);
const int WEIGHT_AT256 = PAST_PART(512);
const int WEIGHT_AT128 = PAST_PART(256);
const int WEIGHT_AT64 = PAST_PART(128);
const int WEIGHT_AT32 = PAST_PART(64);
const int WEIGHT_AT16 = PAST_PART(32);
const int WEIGHT_AT8 = PAST_PART(16);
const int WEIGHT_AT4 = PAST_PART(8);
const int WEIGHT_AT2 = PAST_PART(4);
const int WEIGHT_AT1 = PAST_PART(2);
const int WEIGHT_AT_END = PAST_PART(1);

// The weights' sum, a geometric series. The last factor is the inverse of CHECK_BASE - 1.
const int ALL_WEIGHTS = (WEIGHT_AT_END + CHECK_PRIME - CHECK_BASE) * 8180387 % CHECK_PRIME;

/* What Python asks of a driver: the engine's entry points, each under the driver's lock. */
#include "../codec/floats.h"
#include "../engine/state.h"
#include "driver.h"
#include "progress.h"

/* Deadlines and signals wait this long at most. A nearer timer is dearer for the kernel to set. */
#define INLINE_SUM_WAIT (10 * MS)

typedef struct {
    const ns_engine *engine;
    const ns_run *run;
} awaited_run;

static int run_outcome(const void *argument)
{
    const awaited_run *a = argument;
    return a->run->received == a->run->chunks ? 1 : a->engine->state == STATE_RUNNING ? 0 : -1;
}

int ns_driver_wait(ns_driver *d, const ns_run *run, uint64_t timeout)
{
    awaited_run awaited = {driver_lock(d), run};
    bool is_short = !run->sent && driver_is_short(d, run);
    int result = driver_wait(d, run_outcome, &awaited, timeout, is_short);
    driver_unlock(d);
    return result;
}

static int settled(const void *engine)
{
    return ns_engine_settled(engine);
}

int ns_driver_settle(ns_driver *d, uint64_t timeout)
{
    int result = driver_wait(d, settled, driver_lock(d), timeout, false);
    driver_unlock(d);
    return result;
}

void ns_driver_submit(ns_driver *d, ns_run *run)
{
    ns_engine_submit(driver_lock(d), run);
    driver_unlock(d);
}

int ns_driver_sum(ns_driver *driver, const ns_small_sum *sum, void *values)
{
    ns_opening *o = sum->opening;
    ns_opening_fill(o, sum->descriptor, values, sum->count * dtype_bytes(sum->dtype));
    ns_driver_submit(driver, o->run);
    if (ns_driver_wait(driver, o->run, INLINE_SUM_WAIT) != 1 || !ns_opening_agreed(o))
        return 0;
    ns_opening_sum(sum, values);
    return 1 + o->run->last_rank;
}

void ns_driver_set_window(ns_driver *d, uint32_t window)
{
    ns_engine_set_window(driver_lock(d), window);
    driver_unlock(d);
}

void ns_driver_set_reminder(ns_driver *d, uint64_t reminder)
{
    ns_engine_set_reminder(driver_lock(d), reminder);
    driver_unlock(d);
}

void ns_driver_mark_ended(ns_driver *d, uint32_t rack, uint32_t ranks)
{
    ns_engine_mark_ended(driver_lock(d), rack, ranks);
    driver_hand_over(d, 0);
    driver_unlock(d);
}

int ns_driver_check_peers(ns_driver *d)
{
    int failed = ns_engine_check_peers(driver_lock(d));
    if (failed)
        driver_hand_over(d, 0);
    driver_unlock(d);
    return failed;
}

void ns_driver_blame(ns_driver *d, int state, uint32_t rack, uint32_t blame)
{
    ns_engine_blame(driver_lock(d), state, rack, blame);
    driver_hand_over(d, 0);
    driver_unlock(d);
}

void ns_driver_stop(ns_driver *d, int state, uint32_t blame)
{
    ns_engine_stop(driver_lock(d), state, blame);
    driver_hand_over(d, 0);
    driver_unlock(d);
}

void ns_driver_inspect(ns_driver *d, ns_counters *counters, ns_health *health)
{
    ns_engine_inspect(driver_lock(d), clock_now(), counters, health);
    driver_unlock(d);
}

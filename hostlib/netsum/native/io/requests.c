/* What Python asks of a driver: the engine's entry points, each under the driver's lock. */
#include "../engine/state.h"
#include "driver.h"
#include "progress.h"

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

void ns_driver_set_window(ns_driver *d, uint32_t window)
{
    ns_engine_set_window(driver_lock(d), window);
    driver_unlock(d);
}

int ns_driver_set_pool(ns_driver *d, const ns_pool *latest)
{
    int valid = ns_engine_set_pool(driver_lock(d), latest, clock_now());
    driver_hand_over(d, 0);
    driver_unlock(d);
    return valid;
}

uint32_t ns_driver_switches(ns_driver *d, ns_switch_counters *out)
{
    uint32_t count = ns_engine_switches(driver_lock(d), out);
    driver_unlock(d);
    return count;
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

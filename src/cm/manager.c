#include "cm/manager.h"

#include <errno.h>

#include "base/descriptor.h"
#include "base/log.h"
#include "cm/handshake.h"

/* An engine looks through all its timers whenever one is due, so thousands of connections in
 * time-wait must fall due in batches. */
#define TIMER_GRAIN (32 * MILLISECOND)

_Static_assert((int)CM_MAD_BYTES == (int)MAD_BYTES, "the fabric carries whole MADs");

static struct mutex starting = MUTEX_INITIALIZER;
static struct manager *running;
/* Those of the parents of a fork. Inherited ids point at them, so they are never freed. */
static struct manager *ancestors;

static int send_mad(struct cm_agent *agent, const struct cm_peer *peer, const uint8_t *mad)
{
    struct manager *manager = CONTAINER_OF(agent, struct manager, agent);
    return management_send(manager->management, peer->member, peer->device, mad);
}

static void start_timer(struct cm_agent *agent, struct timer *timer, uint64_t delay)
{
    struct manager *manager = CONTAINER_OF(agent, struct manager, agent);
    struct engine *engine = home_engine(&manager->management->home);
    uint64_t deadline = (clock_now() + delay) / TIMER_GRAIN * TIMER_GRAIN + TIMER_GRAIN;
    engine_start_timer(engine, timer, deadline - min_u64(deadline, clock_now()));
}

static void on_mad(struct management_client *client, uint32_t member, uint8_t port, const void *mad)
{
    cm_agent_receive(&CONTAINER_OF(client, struct manager, client)->agent,
                     &(struct cm_peer){.member = member, .device = port}, mad);
}

static void on_member_gone(struct management_client *client, uint32_t member)
{
    cm_agent_lose_member(&CONTAINER_OF(client, struct manager, client)->agent, member);
}

static void after_fork_in_child(void)
{
    mutex_init(&starting);
    if (!running)
        return;
    descriptor_close(&running->ports.file);
    running->ancestor = ancestors;
    ancestors = running;
    running = NULL;
}

static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, after_fork_in_child);
}

static int attach(struct manager *manager)
{
    static const struct cm_agent_user user = {
        .send = send_mad,
        .start_timer = start_timer,
        .requested = handshake_on_request,
        .report = handshake_on_news,
    };
    struct adapter *adapter;
    int error = WITH_CONTROL_LOCK(adapter_get(&adapter));
    if (error)
        return error;
    uint64_t seed = clock_now();
    memcpy(manager->random_state, &seed, sizeof manager->random_state);
    const struct roster *roster = &adapter->member.roster;
    error = port_space_open(&manager->ports, roster, manager_random(manager));
    if (error) {
        log_message("cannot open the fabric's table of ports: %s", strerror(-error));
        return error;
    }
    list_init(&manager->ids);
    list_init(&manager->listeners);
    cm_agent_init(&manager->agent, &user, roster->member, manager_random(manager));
    manager->client = (struct management_client){on_mad, on_member_gone};
    manager->management = &adapter->management;
    manager_lock(manager);
    manager->management->client = &manager->client;
    manager_unlock(manager);
    return 0;
}

static int start(void)
{
    struct manager *manager = calloc(1, sizeof *manager);
    if (!manager)
        return -ENOMEM;
    manager->device_count = device_list(&manager->devices);
    int error = manager->device_count < 0 ? manager->device_count
                                          : context_open(manager->devices, &manager->context);
    if (!error)
        error = attach(manager);
    if (error) {
        if (manager->context)
            context_close(manager->context);
        free(manager);
        return error;
    }
    running = manager;
    return 0;
}

int manager_get(struct manager **manager)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    mutex_lock(&starting);
    int error = running ? 0 : start();
    *manager = running;
    mutex_unlock(&starting);
    return error;
}

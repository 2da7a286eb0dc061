/* Creating and destroying QPs, and posting to them. */
#include "core/qp.h"

#include <errno.h>

#include "core/dispatch.h"
#include "core/placement.h"

static void count_users(const struct qp *qp, int change)
{
    pd_of(qp->ibv.pd)->object.users += change;
    cq_of(qp->ibv.send_cq)->object.users += change;
    cq_of(qp->ibv.recv_cq)->object.users += change;
    if (qp->srq)
        qp->srq->object.users += change;
}

static void free_queues(struct qp *qp, struct adapter *adapter)
{
    arena_free(&adapter->member.arena, &qp->send_block);
    arena_free(&adapter->member.arena, &qp->recv_block);
}

static void qp_release(struct object *object)
{
    struct qp *qp = CONTAINER_OF(object, struct qp, object);
    struct engine *engine = engine_enter(&qp->home);
    if (engine) {
        qp_reset(qp, true);
        engine->adapter->qps[qpn_local(qp->driver.qpn)] = NULL;
        atomic_store(&qp->published->qpn, 0);
        engine_unlock(engine);
        release_qp_number(engine->adapter, qp->driver.qpn);
        free_queues(qp, engine->adapter);
    }
    event_source_mute(&qp->events);
    count_users(qp, -1);
    free(qp);
}

static int allocate_queues(struct qp *qp, struct adapter *adapter)
{
    const struct ibv_qp_cap *cap = &qp->attr.cap;
    const struct model *model = qp->driver.model;
    struct work_queue sends =
        send_queue_layout(cap, model->spare_send_slots, model->send_note_bytes);
    struct work_queue receives =
        recv_queue_layout(cap->max_recv_wr, cap->max_recv_sge, false, model->recv_note_bytes);
    int error = arena_allocate(&adapter->member.arena, work_queue_bytes(&sends), &qp->send_block);
    if (!error && !qp->srq)
        error =
            arena_allocate(&adapter->member.arena, work_queue_bytes(&receives), &qp->recv_block);
    if (error)
        return error;
    qp->driver.send_queue = work_queue_init(qp->send_block.memory, &sends);
    qp->driver.recv_queue =
        qp->srq ? qp->srq->queue : work_queue_init(qp->recv_block.memory, &receives);
    return 0;
}

static void tell_channel(const struct ibv_cq *cq, uint32_t qpn)
{
    if (cq->channel)
        atomic_fetch_or(&channel_of(cq->channel)->shards, 1U << qpn_shard(qpn));
}

static void go_live(struct qp *qp, struct adapter *adapter, uint32_t qpn)
{
    struct published *own = adapter->member.published;
    qp->ibv.qp_num = qp->driver.qpn = qpn;
    qp->ibv.handle = qpn_local(qpn);
    qp->driver.keys = own;
    qp->published = &own->qps[qpn_local(qpn)];
    qp->counters = &own->shards[qpn_shard(qpn)].counters[qp->port->index];
    route_init(&qp->route, adapter->link, &qp_route_owner, qpn);
    requester_init(qp);
    responder_init(&qp->responder);
    tell_channel(qp->ibv.send_cq, qpn);
    tell_channel(qp->ibv.recv_cq, qpn);

    struct engine *engine = engine_lock(&qp->home);
    if (qp->driver.model->qp_init)
        qp->driver.model->qp_init(&qp->driver);
    qp->driver.send_cq->shards |= 1U << qpn_shard(qpn);
    qp->driver.recv_cq->shards |= 1U << qpn_shard(qpn);
    qp->published->pd = qp->driver.pd;
    qp->published->type = (uint8_t)qp->driver.type;
    qp->published->port = qp->port->index;
    qp->published->send_cq = qp->driver.send_cq->number;
    qp->published->recv_cq = qp->driver.recv_cq->number;
    qp->published->send_queue = qp->send_block.offset;
    qp->published->recv_queue = qp->srq ? qp->srq->block.offset : qp->recv_block.offset;
    qp_publish(qp);
    atomic_store(&qp->published->qpn, qpn);
    adapter->qps[qpn_local(qpn)] = &qp->driver;
    engine_unlock(engine);
}

static int qp_add(struct context *context, struct qp *qp)
{
    struct cq *send_cq = cq_of(qp->ibv.send_cq);
    struct cq *recv_cq = cq_of(qp->ibv.recv_cq);
    struct home *used[] = {&send_cq->home, &recv_cq->home, qp->srq ? &qp->srq->home : NULL};
    unsigned used_count = qp->srq ? 3 : 2;
    for (unsigned i = 0; i < used_count; i++)
        if (home_is_inherited(used[i]))
            return -EIO;
    if (!object_fits(context, OBJECT_QP))
        return -ENOMEM;

    struct adapter *adapter = home_adapter(&send_cq->home);
    int error = allocate_queues(qp, adapter);
    int qpn = error ? error : place_qp(adapter, &qp->home, used, used_count);
    if (qpn < 0) {
        free_queues(qp, adapter);
        return qpn;
    }
    go_live(qp, adapter, (uint32_t)qpn);
    count_users(qp, 1);
    object_add(context, &qp->object, OBJECT_QP, qp_release);
    return 0;
}

static int check_request(const struct pd *pd, const struct model *model,
                         struct ibv_qp_init_attr *request)
{
    const struct ibv_context *context = pd->ibv.context;
    switch (request->qp_type) {
    case IBV_QPT_RC:
    case IBV_QPT_UC:
    case IBV_QPT_UD:
        break;
    case IBV_QPT_RAW_PACKET:
    case IBV_QPT_XRC_SEND:
    case IBV_QPT_XRC_RECV:
    case IBV_QPT_DRIVER:
        return -EOPNOTSUPP;
    default:
        return -EINVAL;
    }
    if (!request->send_cq || request->send_cq->context != context || !request->recv_cq ||
        request->recv_cq->context != context || (request->srq && request->srq->context != context))
        return -EINVAL;
    if (request->srq)
        request->cap.max_recv_wr = request->cap.max_recv_sge = 0;
    return model->qp_grant(request);
}

static void on_doom(struct timer *timer)
{
    struct qp *qp = CONTAINER_OF(timer, struct qp, doom_timer);
    if (qp->driver.state != IBV_QPS_ERR) {
        qp_raise(qp, IBV_EVENT_QP_FATAL);
        qp_enter_error(qp);
    }
}

void qp_doom(struct model_qp *driver)
{
    struct qp *qp = qp_of_driver(driver);
    if (driver->state != IBV_QPS_ERR && !timer_is_running(&qp->doom_timer))
        qp_start_timer(qp, &qp->doom_timer, 0);
}

int qp_create(struct pd *pd, struct ibv_qp_init_attr *request, struct qp **created)
{
    struct context *context = context_of(pd->ibv.context);
    const struct model *model = context->device->model;
    struct ibv_qp_init_attr granted = *request;
    int error = check_request(pd, model, &granted);
    if (error)
        return error;

    struct qp *qp = allocate_lines(offsetof(struct qp, driver) + model->qp_bytes);
    if (!qp)
        return -ENOMEM;
    qp->ibv = (struct ibv_qp){
        .context = pd->ibv.context,
        .qp_context = granted.qp_context,
        .pd = &pd->ibv,
        .send_cq = granted.send_cq,
        .recv_cq = granted.recv_cq,
        .srq = granted.srq,
        .qp_type = granted.qp_type,
    };
    pthread_mutex_init(&qp->ibv.mutex, NULL);
    pthread_cond_init(&qp->ibv.cond, NULL);
    qp->events = (struct event_source){.queue = &context->async_events, .object = &qp->ibv};
    timer_init(&qp->doom_timer, on_doom);
    qp->port = &context->device->port;
    qp->srq = granted.srq ? srq_of(granted.srq) : NULL;
    qp->recv_pd = granted.srq ? granted.srq->pd->handle : pd->ibv.handle;
    qp->is_iwarp = model->profile.transport == IBV_TRANSPORT_IWARP;
    qp->attr.cap = granted.cap;
    qp->driver = (struct model_qp){
        .model = model,
        .type = granted.qp_type,
        .signal_all = granted.sq_sig_all,
        .ethernet = qp->port->ethernet,
        .attr = &qp->attr,
        .pd = pd->ibv.handle,
        .send_cq = &cq_of(granted.send_cq)->driver,
        .recv_cq = &cq_of(granted.recv_cq)->driver,
    };
    qp_default_attributes(qp);

    error = WITH_CONTROL_LOCK(qp_add(context, qp));
    if (error) {
        free(qp);
        return error;
    }
    request->cap = granted.cap;
    *created = qp;
    return 0;
}

int qp_destroy(struct qp *qp)
{
    if (!home_is_inherited(&qp->home))
        events_await_acknowledgement(&qp->events, ACKNOWLEDGEMENTS(&qp->ibv, events_completed));
    return object_destroy(&qp->object);
}

int qp_post_send(struct qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
    struct engine *engine = engine_enter(&qp->home);
    if (UNLIKELY(!engine)) {
        *bad = wr;
        return -EIO;
    }
    int error = qp->driver.model->post_send(&qp->driver, wr, bad);
    if (LIKELY(qp->driver.state < IBV_QPS_SQE))
        requester_run(qp);
    else
        qp->driver.model->qp_flush(&qp->driver);
    engine_unlock(engine);
    return error;
}

int qp_post_recv(struct qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
    struct engine *engine = engine_enter(&qp->home);
    if (UNLIKELY(!engine)) {
        *bad = wr;
        return -EIO;
    }
    int error = qp->driver.model->post_recv(&qp->driver, wr, bad);
    if (UNLIKELY(qp->driver.state == IBV_QPS_ERR))
        qp->driver.model->qp_flush(&qp->driver);
    engine_unlock(engine);
    return error;
}

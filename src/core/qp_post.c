/* Posting to a QP. */
#include "core/qp.h"

#include <errno.h>

#include "model/driver.h"

static void start_sends(struct qp *qp)
{
    if (LIKELY(qp->driver.state < IBV_QPS_SQE))
        requester_run(qp);
    else
        qp->driver.model->qp_flush(&qp->driver);
}

static struct engine *enter(const struct qp *qp, int *error)
{
    *error = UNLIKELY(!qp_has_queues(qp)) ? -EINVAL : -EIO;
    return *error == -EINVAL ? NULL : engine_enter(&qp->home);
}

/* Out of line, like the next, so that a post without tools saves no registers for them. */
static COLD int post_send_with_hooks(struct qp *qp, struct ibv_send_wr *wr,
                                     struct ibv_send_wr **bad)
{
    int error = qp->driver.model->post_send(&qp->driver, wr, bad);
    HOOK(sends_posted, qp, wr, error ? *bad : NULL, error);
    return error;
}

static COLD int post_recv_with_hooks(struct qp *qp, struct ibv_recv_wr *wr,
                                     struct ibv_recv_wr **bad)
{
    int error = qp->driver.model->post_recv(&qp->driver, wr, bad);
    HOOK(receives_posted, qp, NULL, wr, error ? *bad : NULL, error);
    return error;
}

int qp_post_send(struct qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
    int error;
    struct engine *engine = enter(qp, &error);
    if (UNLIKELY(!engine)) {
        *bad = wr;
        return error;
    }
    error = hooks_are_on() ? post_send_with_hooks(qp, wr, bad)
                           : qp->driver.model->post_send(&qp->driver, wr, bad);
    start_sends(qp);
    engine_unlock(engine);
    return error;
}

int qp_post_whole(struct qp *qp, struct ibv_send_wr *wr)
{
    int error;
    struct engine *engine = enter(qp, &error);
    if (UNLIKELY(!engine))
        return error;
    struct ibv_send_wr *bad;
    uint32_t posted_before = qp->driver.send_queue->posted;
    error = qp->driver.model->post_send(&qp->driver, wr, &bad);
    /* Tools hear only of the request at fault, with the queue as that found it. */
    HOOK(sends_posted, qp, error ? bad : wr, error ? bad : NULL, error);
    if (error)
        qp->driver.send_queue->posted = posted_before;
    else
        start_sends(qp);
    engine_unlock(engine);
    return error;
}

int qp_post_recv(struct qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
    int error;
    struct engine *engine = enter(qp, &error);
    if (UNLIKELY(!engine))
        return refuse_receives(wr, bad, error);
    error = hooks_are_on() ? post_recv_with_hooks(qp, wr, bad)
                           : qp->driver.model->post_recv(&qp->driver, wr, bad);
    if (UNLIKELY(qp->driver.state == IBV_QPS_ERR))
        qp->driver.model->qp_flush(&qp->driver);
    engine_unlock(engine);
    return error;
}

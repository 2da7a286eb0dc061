/* Takes completions in a callback, and shows the bytes that the adapter wrote for the first.
 *
 *     cc callback.c -o callback -pthread $(pkg-config --cflags --libs anyverbs)
 *     anyverbs run --model mlx4 -- ./callback
 */
#include <anyverbs.h>
#include <errno.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WRITES = 8, PORT = 1 };

static void check(int error, const char *step)
{
    if (error) {
        fprintf(stderr, "%s: %s\n", step, strerror(error));
        exit(EXIT_FAILURE);
    }
}

static void *made(void *object, const char *step)
{
    if (!object)
        check(errno ? errno : ENODEV, step);
    return object;
}

/* Arms before it polls, so that no entry goes unnoticed even on an adapter that reports none. */
static void on_completion(struct ibv_cq *cq, void *completed)
{
    int missed;
    struct ibv_wc wc;
    check(anyverbs_arm_cq(cq, 0, &missed), "arm the CQ");
    while (ibv_poll_cq(cq, 1, &wc) > 0) {
        printf("request %d: %s\n", (int)wc.wr_id, ibv_wc_status_str(wc.status));
        sem_post(completed);
    }
}

static void connect_to_itself(struct ibv_qp *qp)
{
    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_INIT,
        .port_num = PORT,
        .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
        .path_mtu = IBV_MTU_1024,
        .dest_qp_num = qp->qp_num,
        .ah_attr = {.is_global = 1, .port_num = PORT},
    };
    struct ibv_port_attr port;
    check(ibv_query_port(qp->context, PORT, &port), "query the port");
    check(ibv_query_gid(qp->context, PORT, 0, &attr.ah_attr.grh.dgid) ? errno : 0, "query the GID");
    attr.ah_attr.dlid = port.lid;

    const int masks[] = {
        IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
        IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
            IBV_QP_MIN_RNR_TIMER,
        IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
            IBV_QP_MAX_QP_RD_ATOMIC,
    };
    for (int i = 0; i < 3; i++, attr.qp_state++)
        check(ibv_modify_qp(qp, &attr, IBV_QP_STATE | masks[i]), "connect the QP");
}

static void show_first_entry(struct ibv_cq *cq)
{
    struct anyverbs_cq_view view;
    check(anyverbs_view_cq(cq, &view, sizeof(view)), "view the CQ");
    printf("%s: %u entries of %u bytes, producer %u, consumer %u\n", view.model, view.entry_count,
           view.entry_size, view.producer, view.consumer);
    for (uint32_t i = 0; i < view.entry_size; i++)
        printf("%02x%c", ((const uint8_t *)view.entries)[i], i % 16 == 15 ? '\n' : ' ');
}

int main(void)
{
    struct ibv_device **devices = made(ibv_get_device_list(NULL), "list the devices");
    struct ibv_context *context = made(ibv_open_device(made(devices[0], "find a device")), "open");
    ibv_free_device_list(devices);
    struct ibv_pd *pd = made(ibv_alloc_pd(context), "make a PD");
    struct ibv_cq *cq = made(ibv_create_cq(context, WRITES + 1, NULL, NULL, 0), "make a CQ");
    struct ibv_qp_init_attr init = {
        .send_cq = cq, .recv_cq = cq, .cap = {.max_send_wr = WRITES}, .qp_type = IBV_QPT_RC};
    struct ibv_qp *qp = made(ibv_create_qp(pd, &init), "make a QP");
    connect_to_itself(qp);

    sem_t completed;
    sem_init(&completed, 0, 0);
    check(anyverbs_set_cq_callback(cq, on_completion, &completed), "set the callback");
    check(ibv_req_notify_cq(cq, 0), "arm the CQ");
    for (int i = 0; i < WRITES; i++) {
        struct ibv_send_wr wr = {
            .wr_id = (uint64_t)i, .opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED};
        struct ibv_send_wr *bad;
        check(ibv_post_send(qp, &wr, &bad), "post");
    }
    for (int i = 0; i < WRITES; i++)
        sem_wait(&completed);
    show_first_entry(cq);

    check(ibv_destroy_qp(qp), "destroy the QP");
    check(ibv_destroy_cq(cq), "destroy the CQ");
    check(ibv_dealloc_pd(pd), "destroy the PD");
    return ibv_close_device(context) ? EXIT_FAILURE : EXIT_SUCCESS;
}

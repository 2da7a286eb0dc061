#include "party.h"

#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "pinning.h"

static pthread_barrier_t *barrier;

void *map_memory(size_t bytes, bool shared)
{
    int flags = MAP_ANONYMOUS | MAP_NORESERVE | (shared ? MAP_SHARED : MAP_PRIVATE);
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
    MUST(memory == MAP_FAILED);
    return memory;
}

/* The others would wait for it for ever. */
static void on_child_ended(int signal, siginfo_t *info, void *context)
{
    (void)signal, (void)context;
    if (info->si_code != CLD_EXITED || info->si_status != EXIT_SUCCESS)
        _exit(EXIT_FAILURE);
}

static unsigned fork_ranks(unsigned size)
{
    struct sigaction watch = {.sa_sigaction = on_child_ended,
                              .sa_flags = SA_SIGINFO | SA_RESTART | SA_NOCLDSTOP};
    MUST(sigaction(SIGCHLD, &watch, NULL));
    for (unsigned rank = 1; rank < size; rank++) {
        pid_t child = fork();
        MUST(child < 0);
        if (child == 0) {
            MUST(prctl(PR_SET_PDEATHSIG, SIGKILL));
            return rank;
        }
    }
    return 0;
}

struct party party_start(unsigned size, bool pinned)
{
    pthread_barrierattr_t attributes;
    barrier = map_memory(sizeof *barrier, true);
    MUST(pthread_barrierattr_init(&attributes));
    MUST(pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED));
    MUST(pthread_barrier_init(barrier, &attributes, size));

    struct party party = {.rank = fork_ranks(size), .size = size};
    cpu_set_t allowed = allowed_cpus();
    pin(&allowed, pinned ? 1U << party.rank % 2 : 3);
    struct ibv_device **devices = ibv_get_device_list(NULL);
    MUST(!devices || !devices[0]);
    MUST(!(party.context = ibv_open_device(devices[0])));
    MUST(!(party.pd = ibv_alloc_pd(party.context)));
    ibv_free_device_list(devices);
    return party;
}

void party_meet(void)
{
    pthread_barrier_wait(barrier);
}

void party_end(const struct party *party)
{
    party_meet();
    if (party->rank != 0)
        _exit(EXIT_SUCCESS);
    for (int status; wait(&status) > 0;)
        MUST(status);
}

struct ibv_cq *make_cq(const struct party *party, int entries)
{
    struct ibv_cq *cq = ibv_create_cq(party->context, entries, NULL, NULL, 0);
    MUST(!cq);
    return cq;
}

struct ibv_mr *make_region(const struct party *party, void *memory, size_t bytes)
{
    struct ibv_mr *mr = ibv_reg_mr(party->pd, memory, bytes, ALL_ACCESS);
    MUST(!mr);
    return mr;
}

struct ibv_qp *make_qp(const struct party *party, struct ibv_cq *cq, uint32_t depth)
{
    struct ibv_qp_init_attr init = {
        .send_cq = cq, .recv_cq = cq, .cap = {depth, depth, 1, 1, 0}, .qp_type = IBV_QPT_RC};
    struct ibv_qp *qp = ibv_create_qp(party->pd, &init);
    MUST(!qp);
    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_INIT, .port_num = 1, .qp_access_flags = ALL_ACCESS};
    MUST(ibv_modify_qp(qp, &attr,
                       IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
    return qp;
}

void connect_qp(struct ibv_qp *qp, uint32_t remote_qpn)
{
    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_RTR,
        .path_mtu = IBV_MTU_4096,
        .dest_qp_num = remote_qpn,
        .ah_attr = {.is_global = 1, .grh.hop_limit = 1, .port_num = 1},
        .max_rd_atomic = 1,
        .max_dest_rd_atomic = 1,
        .min_rnr_timer = 1,
        .timeout = 14,
        .retry_cnt = 7,
        .rnr_retry = 7,
    };
    MUST(ibv_query_gid(qp->context, 1, 0, &attr.ah_attr.grh.dgid));
    MUST(ibv_modify_qp(qp, &attr,
                       IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                           IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
    attr.qp_state = IBV_QPS_RTS;
    MUST(ibv_modify_qp(qp, &attr,
                       IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                           IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC));
}

void post_receive(struct ibv_qp *qp, const struct ibv_mr *mr, const void *memory, uint32_t bytes)
{
    struct ibv_sge sge = {(uintptr_t)memory, bytes, mr->lkey};
    struct ibv_recv_wr wr = {.wr_id = sge.addr, .sg_list = &sge, .num_sge = 1};
    struct ibv_recv_wr *bad;
    MUST(ibv_post_recv(qp, &wr, &bad));
}

void post_message(struct ibv_qp *qp, const struct ibv_mr *mr, const void *memory, uint32_t bytes)
{
    struct ibv_sge sge = {(uintptr_t)memory, bytes, mr->lkey};
    struct ibv_send_wr wr = {.wr_id = sge.addr,
                             .sg_list = &sge,
                             .num_sge = 1,
                             .opcode = IBV_WR_SEND,
                             .send_flags = IBV_SEND_SIGNALED};
    struct ibv_send_wr *bad;
    MUST(ibv_post_send(qp, &wr, &bad));
}

struct ibv_wc next_completion(struct ibv_cq *cq)
{
    struct ibv_wc wc;
    int polled;
    while ((polled = ibv_poll_cq(cq, 1, &wc)) == 0)
        continue;
    if (polled < 0 || wc.status != IBV_WC_SUCCESS)
        errx(EXIT_FAILURE, "%s", polled < 0 ? "a poll failed" : ibv_wc_status_str(wc.status));
    return wc;
}

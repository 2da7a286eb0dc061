#include "cm/handshake.h"

#include <errno.h>

#include "cm/events.h"
#include "cm/route.h"

enum { MAX_RETRY_COUNT = 7 };

static size_t header_bytes(enum cm_kind kind)
{
    return kind == CM_REQ || kind == CM_SIDR_REQ ? CM_IP_HEADER_BYTES : 0;
}

static int put_private_data(struct cm_message *message, const void *data, size_t length)
{
    size_t skipped = header_bytes(message->kind);
    if (!data)
        return 0;
    if (length > cm_private_bytes(message->kind) - skipped)
        return -EINVAL;
    memcpy(message->private_data + skipped, data, length);
    return 0;
}

static enum cm_transport transport_of(const struct id *id)
{
    enum ibv_qp_type type = id->handle.rdma.qp_type;
    if (type == IBV_QPT_XRC_SEND || type == IBV_QPT_XRC_RECV)
        return CM_TRANSPORT_XRC;
    return type == IBV_QPT_UC ? CM_TRANSPORT_UC : CM_TRANSPORT_RC;
}

/* Fills in what a request and a reply have in common. */
static int make_offer(const struct id *id, const struct rdma_conn_param *parameters,
                      struct cm_message *message)
{
    message->guid = be64toh(id_device(id)->port.guid);
    message->offer = (struct cm_offer){
        .qpn = parameters->qp_num,
        .qkey = id_is_datagram(id) ? id_qkey(id) : 0,
        .psn = id->local.psn,
        .responder_resources = parameters->responder_resources,
        .initiator_depth = parameters->initiator_depth,
        .retry_count = (uint8_t)min_u32(parameters->retry_count, MAX_RETRY_COUNT),
        .rnr_retry_count = (uint8_t)min_u32(parameters->rnr_retry_count, MAX_RETRY_COUNT),
        .flow_control = parameters->flow_control != 0,
        .srq = parameters->srq != 0,
        .ece_vendor = id->handle.local_ece.vendor_id,
        .ece_options = id->handle.local_ece.options,
    };
    return put_private_data(message, parameters->private_data, parameters->private_data_len);
}

/* On hardware a client takes milliseconds to get here, and programs such as perftest count on that
 * to let their server start listening. So a request looks for its listener for a while: in the
 * fabric by its table of ports, and on another host by asking again. */
#define FIRST_PAUSE MILLISECOND
#define LAST_PAUSE (128 * MILLISECOND)

struct search {
    struct id *id;
    struct timer timer;
    uint64_t pause;
    struct cm_message request;
};

void handshake_stop_search(struct id *id)
{
    if (id->search)
        timer_stop(&id->search->timer);
    free(id->search);
    id->search = NULL;
}

/* Returns false once the search has gone on long enough. */
static bool pause_search(struct search *search)
{
    if (search->pause > LAST_PAUSE)
        return false;
    engine_start_timer(home_engine(&search->id->manager->management->home), &search->timer,
                       search->pause);
    search->pause *= 2;
    return true;
}

static struct cm_peer server_in_fabric(const struct id *id, uint32_t member)
{
    const struct manager *manager = id->manager;
    /* A request that nobody listens for goes to this process, which refuses it as any would. */
    struct cm_peer server = {
        .member = member ? member : manager->agent.member,
        .device = (uint8_t)address_device(manager, &id->ends.destination),
    };
    const union ibv_gid *host = management_wire_to(manager->management, server.member);
    if (host) {
        server.host = *host;
        server.lossy = true;
    }
    return server;
}

static void look_for_server(struct timer *timer)
{
    struct search *search = CONTAINER_OF(timer, struct search, timer);
    struct id *id = search->id;
    struct cm_peer server = {
        .host = id->path.remote_gid, .device = (uint8_t)id->handle.device, .lossy = true};
    if (!id->is_remote) {
        uint32_t member = manager_find_listener(id->manager, &id->ends);
        if (!member && pause_search(search))
            return;
        server = server_in_fabric(id, member);
    }
    if (id->connection)
        cm_abandon(id->connection);
    int error = cm_connect(&id->manager->agent, &server, &search->request, id, &id->connection);
    struct cm_event *event =
        error ? cm_event_from_reserve(id, RDMA_CM_EVENT_CONNECT_ERROR, error) : NULL;
    if (event)
        cm_event_raise(event);
    if (error || !id->is_remote)
        handshake_stop_search(id);
}

/* Returns whether the news is kept from the program, because the request will be made again. */
static bool keeps_searching(struct id *id, enum cm_news news, const struct cm_message *message)
{
    if (!id->search || !id->is_remote)
        return false;
    bool nobody_listens = news == CM_NEWS_REFUSAL &&
                          message->reason == (id_is_datagram(id) ? (unsigned)CM_SIDR_UNSUPPORTED
                                                                 : CM_REJECT_INVALID_SERVICE);
    if (nobody_listens && pause_search(id->search))
        return true;
    handshake_stop_search(id);
    return false;
}

int id_connect(struct cm_handle *handle, const struct rdma_conn_param *parameters)
{
    struct id *id = id_of(handle);
    struct manager *manager = id->manager;
    if (id->state != ID_ROUTE_RESOLVED)
        return -EINVAL;
    struct cm_message request = {
        .kind = id_is_datagram(id) ? CM_SIDR_REQ : CM_REQ,
        .path = id->path,
        .transport = (uint8_t)transport_of(id),
    };
    int error = make_offer(id, parameters, &request);
    if (!error)
        error = cm_events_reserve(&id->reserved_events, EVENTS_OF_A_CONNECTION);
    if (error)
        return error;
    cm_put_ip_header(&request, &id->ends);
    struct search *search = malloc(sizeof *search);
    if (!search)
        return -ENOMEM;
    *search = (struct search){.id = id, .pause = FIRST_PAUSE, .request = request};
    timer_init(&search->timer, look_for_server);

    manager_lock(manager);
    id->local = request.offer;
    id->state = ID_CONNECTING;
    id->search = search;
    look_for_server(&search->timer);
    manager_unlock(manager);
    return 0;
}

static int accept_locked(struct id *id, const struct rdma_conn_param *parameters)
{
    struct cm_message reply = {.kind = id_is_datagram(id) ? CM_SIDR_REP : CM_REP};
    int error = make_offer(id, parameters, &reply);
    if (error)
        return error;
    struct ibv_device_attr_ex device;
    device_query(id_device(id), &device);
    reply.ack_delay = device.orig_attr.local_ca_ack_delay;
    if (transport_of(id) == CM_TRANSPORT_XRC) {
        reply.xrc_qpn = reply.offer.qpn;
        reply.offer.qpn = 0;
        reply.offer.srq = 1;
    }
    id->unaccepted = false;
    error = cm_accept(id->connection, &reply);
    if (!error)
        id->local = reply.offer;
    return error;
}

/* Makes a call that needs the id's connection. */
#define WITH_CONNECTION(id, call)                                                                  \
    WITH_MANAGER_LOCK((id)->manager, (id)->connection ? (call) : -EINVAL)

int id_accept(struct cm_handle *handle, const struct rdma_conn_param *parameters)
{
    struct id *id = id_of(handle);
    return WITH_CONNECTION(id, accept_locked(id, parameters));
}

int id_reject(struct cm_handle *handle, bool for_ece, const void *data, uint8_t length)
{
    struct id *id = id_of(handle);
    struct cm_message refusal = {
        .kind = id_is_datagram(id) ? CM_SIDR_REP : CM_REJ,
        .reason = for_ece ? CM_REJECT_VENDOR_OPTION : CM_REJECT_CONSUMER,
    };
    int error = put_private_data(&refusal, data, length);
    return error ? error : WITH_CONNECTION(id, cm_reject(id->connection, &refusal));
}

int id_establish(struct cm_handle *handle)
{
    struct id *id = id_of(handle);
    return WITH_CONNECTION(id, cm_confirm(id->connection));
}

int id_notify_established(struct cm_handle *handle)
{
    struct id *id = id_of(handle);
    return WITH_CONNECTION(id, cm_assume_established(id->connection));
}

int id_disconnect(struct cm_handle *handle)
{
    struct id *id = id_of(handle);
    return WITH_CONNECTION(id, cm_disconnect(id->connection) || !list_is_empty(&id->events));
}

/* Shows what the peer sent. Its READ limits change places, to read from our side. */
static void describe(struct cm_event *event, const struct id *id, const struct cm_message *message)
{
    size_t skipped = header_bytes(message->kind);
    uint8_t length = (uint8_t)(cm_private_bytes(message->kind) - skipped);
    memcpy(event->private_data, message->private_data + skipped, length);
    struct rdma_cm_event *rdma = &event->notice.rdma;
    rdma->param.conn.private_data = event->private_data;
    rdma->param.conn.private_data_len = length;

    const struct cm_offer *offer = &id->remote;
    if (message->kind == CM_SIDR_REP && message->reason == CM_SIDR_SUCCESS) {
        rdma->param.ud.ah_attr = route_address_vector(id, &id->path);
        rdma->param.ud.qp_num = offer->qpn;
        rdma->param.ud.qkey = offer->qkey;
    } else if (message->kind == CM_REQ || message->kind == CM_REP) {
        struct rdma_conn_param *shown = &rdma->param.conn;
        shown->responder_resources = offer->initiator_depth;
        shown->initiator_depth = offer->responder_resources;
        shown->flow_control = offer->flow_control;
        shown->retry_count = offer->retry_count;
        shown->rnr_retry_count = offer->rnr_retry_count;
        shown->srq = offer->srq;
        shown->qp_num = offer->qpn;
    }
}

static struct id *find_listener(const struct manager *manager, const struct cm_ip_header *header)
{
    LIST_FOR_EACH (node, &manager->listeners) {
        struct id *id = CONTAINER_OF(node, struct id, on_listeners);
        if (id->ends.port_space == header->port_space &&
            id->binding.port == header->destination_port &&
            binding_covers(&id->binding, &header->destination))
            return id;
    }
    return NULL;
}

/* Returns 0, or why the listener cannot have the request. */
static int check_request(const struct id *listener, const struct cm_peer *peer,
                         const struct cm_message *request)
{
    const struct manager *manager = listener->manager;
    if (id_is_datagram(listener) != (request->kind == CM_SIDR_REQ) ||
        request->transport != transport_of(listener))
        return CM_REJECT_INVALID_TRANSPORT;
    if (peer->device >= manager->device_count)
        return CM_REJECT_INVALID_GID;
    if (request->kind == CM_REQ) {
        const struct device *device = &manager->devices[peer->device];
        /* Another host may not aim our QP at a third. */
        if (!route_ends_at(&request->path, &device->port) ||
            (peer->member == 0 && !gid_equal(&request->path.local_gid, &peer->host)))
            return CM_REJECT_INVALID_GID;
        if (request->path.mtu < IBV_MTU_256 || request->path.mtu > device->mtu)
            return CM_REJECT_INVALID_MTU;
    }
    /* Past the backlog Linux drops a request, and takes it when it is repeated. A peer that does
     * not repeat itself waits its turn in the channel instead. */
    return peer->lossy && listener->open_requests >= listener->backlog ? CM_TRY_LATER : 0;
}

static void adopt_request(struct id *id, struct cm_connection *connection,
                          const struct cm_message *request, const struct cm_ip_header *header)
{
    connection->owner = id;
    id->connection = connection;
    id->unaccepted = true;
    id->state = ID_CONNECTING;
    id->handle.device = connection->peer.device;
    id->is_remote = connection->peer.member == 0;
    id->ends.source = header->destination;
    id->ends.source_port = header->destination_port;
    id->ends.destination = header->source;
    id->ends.destination_port = header->source_port;
    id->path = request->kind == CM_REQ ? route_reverse(&request->path) : route_find(id);
    route_publish_ends(id);
    route_publish_path(id);

    /* Until it accepts, the id is taken to agree to what was asked. */
    id->remote = request->offer;
    id->has_remote = true;
    id->local.responder_resources = id->handle.peer_initiator_depth = id->remote.initiator_depth;
    id->local.initiator_depth = id->handle.peer_responder_resources =
        id->remote.responder_resources;
}

int handshake_on_request(struct cm_connection *connection, const struct cm_message *request)
{
    struct manager *manager = CONTAINER_OF(connection->agent, struct manager, agent);
    struct cm_ip_header header;
    struct id *listener =
        cm_get_ip_header(request, &header) ? find_listener(manager, &header) : NULL;
    int verdict =
        listener ? check_request(listener, &connection->peer, request) : CM_REJECT_INVALID_SERVICE;
    if (verdict)
        return verdict;

    struct cm_event *event = cm_event_create(listener, RDMA_CM_EVENT_CONNECT_REQUEST, 0);
    struct id *id = event ? id_create_for_request(listener) : NULL;
    if (!id) {
        free(event);
        return CM_REJECT_NO_RESOURCES;
    }
    adopt_request(id, connection, request, &header);
    describe(event, id, request);
    event->notice.rdma.id = &id->handle.rdma;
    event->notice.rdma.listen_id = &listener->handle.rdma;
    listener->open_requests++;
    cm_event_raise(event);
    return 0;
}

void handshake_on_news(struct cm_connection *connection, enum cm_news news,
                       const struct cm_message *message)
{
    static const struct {
        enum rdma_cm_event_type connected, datagram;
        int status;
    } meanings[] = {
        [CM_NEWS_REPLY] = {RDMA_CM_EVENT_CONNECT_RESPONSE, RDMA_CM_EVENT_ESTABLISHED, 0},
        [CM_NEWS_REFUSAL] = {RDMA_CM_EVENT_REJECTED, RDMA_CM_EVENT_UNREACHABLE, 0},
        [CM_NEWS_NO_ANSWER] = {RDMA_CM_EVENT_UNREACHABLE, RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT},
        [CM_NEWS_ESTABLISHED] = {.connected = RDMA_CM_EVENT_ESTABLISHED},
        [CM_NEWS_DISCONNECTED] = {.connected = RDMA_CM_EVENT_DISCONNECTED},
        [CM_NEWS_DISCONNECTED_UNANSWERED] = {RDMA_CM_EVENT_DISCONNECTED, .status = -ETIMEDOUT},
        [CM_NEWS_TIME_WAIT_OVER] = {.connected = RDMA_CM_EVENT_TIMEWAIT_EXIT},
    };
    struct id *id = connection->owner;
    /* As in Linux: the id may still have its listener's context, and accepting it will fail. */
    if (id->unaccepted || keeps_searching(id, news, message))
        return;
    if (news == CM_NEWS_REPLY) {
        id->remote = message->offer;
        if (transport_of(id) == CM_TRANSPORT_XRC)
            id->remote.qpn = message->xrc_qpn;
        id->has_remote = true;
    }
    struct cm_event *event = cm_event_from_reserve(
        id, connection->datagram ? meanings[news].datagram : meanings[news].connected,
        news == CM_NEWS_REFUSAL ? message->reason : meanings[news].status);
    if (!event)
        return;
    if (message)
        describe(event, id, message);
    cm_event_raise(event);
}

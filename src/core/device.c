#include "core/device.h"

#include <errno.h>
#include <stdio.h>

#include "model/model.h"

/* Codes of the specification's PortInfo. */
enum { WIDTH_4X = 2, SPEED_25_GBPS = 32, PHYSICAL_LINK_UP = 5, ONE_VIRTUAL_LANE = 1 };
/* The kernel gives the loopback interface this index in every network namespace. */
enum { LOOPBACK_IFINDEX = 1 };

static struct device devices[MAX_DEVICES];
static int device_count;

static void describe_devices(void)
{
    const struct settings *settings = settings_get();
    const struct model *model = settings ? model_for(settings) : NULL;
    if (!model) {
        device_count = -EINVAL;
        return;
    }
    bool ethernet = settings->link_layer != LINK_LAYER_INFINIBAND &&
                    model->profile.link_layers != INFINIBAND_ONLY;
    for (unsigned index = 0; index < settings->devices; index++) {
        struct device *device = &devices[index];
        struct ibv_device *ibv = &device->ibv;
        device->model = model;
        port_address_init(&device->port, (uint8_t)index, ethernet);
        ibv->node_type = model->profile.node_type;
        ibv->transport_type = model->profile.transport;
        snprintf(ibv->name, sizeof ibv->name, "anyverbs%u", index);
        snprintf(ibv->dev_name, sizeof ibv->dev_name, "uverbs%u", index);
        snprintf(ibv->dev_path, sizeof ibv->dev_path, "/sys/class/infiniband_verbs/uverbs%u",
                 index);
        snprintf(ibv->ibdev_path, sizeof ibv->ibdev_path, "/sys/class/infiniband/anyverbs%u",
                 index);
    }
    device_count = (int)settings->devices;
}

int device_list(struct device **list)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, describe_devices);
    *list = devices;
    return device_count;
}

void device_query(const struct device *device, struct ibv_device_attr_ex *attr)
{
    *attr = (struct ibv_device_attr_ex){
        .orig_attr = device->model->profile.device,
        .device_cap_flags_ex = device->model->profile.device.device_cap_flags,
        .phys_port_cnt_ex = 1,
    };
    struct ibv_device_attr *basic = &attr->orig_attr;
    basic->node_guid = device->port.guid;
    basic->sys_image_guid = device->port.guid;
    basic->max_mr_size = UINT64_MAX;
    basic->page_size_cap = ~UINT64_C(0xfff);
    basic->max_res_rd_atom = basic->max_qp * basic->max_qp_rd_atom;
    basic->max_pkeys = 1;
    basic->local_ca_ack_delay = 10;
    basic->phys_port_cnt = 1;
    if (device->model->cq_moderate)
        attr->cq_mod_caps = (struct ibv_cq_moderation_caps){UINT16_MAX, UINT16_MAX};
}

int device_query_port(const struct device *device, uint32_t port, struct ibv_port_attr *attr)
{
    if (port != 1)
        return -EINVAL;
    bool ethernet = device->port.ethernet;
    *attr = (struct ibv_port_attr){
        .state = IBV_PORT_ACTIVE,
        .max_mtu = PORT_MTU,
        .active_mtu = PORT_MTU,
        .gid_tbl_len = (int)device->port.gid_count,
        .port_cap_flags = ethernet ? IBV_PORT_IP_BASED_GIDS : 0,
        .max_msg_sz = MAX_MESSAGE_BYTES,
        .pkey_tbl_len = 1,
        .lid = device->port.lid,
        .sm_lid = ethernet ? 0 : 1,
        .max_vl_num = ONE_VIRTUAL_LANE,
        .active_width = WIDTH_4X,
        .active_speed = SPEED_25_GBPS,
        .phys_state = PHYSICAL_LINK_UP,
        .link_layer = ethernet ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND,
        .flags = device->model->profile.ah_needs_grh ? IBV_QPF_GRH_REQUIRED : 0,
    };
    return 0;
}

int device_query_gid(const struct device *device, uint32_t port, uint32_t index,
                     struct ibv_gid_entry *entry)
{
    if (port != 1 || index >= device->port.gid_count)
        return -EINVAL;
    bool is_roce = device->port.ethernet && device->ibv.transport_type == IBV_TRANSPORT_IB;
    *entry = (struct ibv_gid_entry){
        .gid = device->port.gids[index],
        .gid_index = index,
        .port_num = port,
        .gid_type = is_roce ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_IB,
        .ndev_ifindex = device->port.ethernet ? LOOPBACK_IFINDEX : 0,
    };
    return 0;
}

int device_query_pkey(UNUSED const struct device *device, uint32_t port, uint32_t index,
                      __be16 *pkey)
{
    if (port != 1 || index != 0)
        return -EINVAL;
    *pkey = htobe16(DEFAULT_PKEY);
    return 0;
}

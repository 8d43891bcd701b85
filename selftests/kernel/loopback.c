// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* A device's connection to itself, which shows what pages a key really reaches. */
#include <ifaddrs.h>
#include <rdma/rdma_cma.h>
#include <string.h>

#include "helpers.h"

#define RESOLVE_MS 30000

/* The path from the first active port back to itself; on Ethernet, RoCE v2 over IPv4. */
static void find_own_path(struct ibv_context *context, struct ibv_qp_attr *attr)
{
	struct ibv_ah_attr *path = &attr->ah_attr;
	struct ibv_port_attr port = {};
	struct ibv_gid_entry entry;
	int i;

	while (port.state != IBV_PORT_ACTIVE)
		require(!ibv_query_port(context, ++attr->port_num, &port));
	attr->path_mtu = port.active_mtu;
	path->port_num = attr->port_num;
	path->dlid = port.lid;
	if (port.link_layer != IBV_LINK_LAYER_ETHERNET)
		return;

	for (i = 0; i < port.gid_tbl_len && i <= UINT8_MAX; i++) {
		if (!ibv_query_gid_ex(context, path->port_num, i, &entry, 0) &&
		    entry.gid_type == IBV_GID_TYPE_ROCE_V2 && !entry.gid.global.subnet_prefix) {
			path->grh.sgid_index = i;
			break;
		}
	}
	path->is_global = 1;
	path->grh.hop_limit = 1;
	require(!ibv_query_gid(context, path->port_num, path->grh.sgid_index, &path->grh.dgid));
}

static void connect_directly(struct ibv_qp *qp, const struct ibv_qp *peer)
{
	struct ibv_qp_attr attr = {
		.qp_access_flags = REMOTE_ACCESS,
		.dest_qp_num = peer->qp_num,
		.max_rd_atomic = 1,
		.max_dest_rd_atomic = 1,
		.min_rnr_timer = 12,
		.timeout = 17,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};

	find_own_path(qp->context, &attr);
	attr.qp_state = IBV_QPS_INIT;
	require(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
			       IBV_QP_ACCESS_FLAGS));
	attr.qp_state = IBV_QPS_RTR;
	require(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU |
			       IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
			       IBV_QP_MIN_RNR_TIMER));
	attr.qp_state = IBV_QPS_RTS;
	require(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
			       IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC));
}

static struct rdma_cm_id *wait_for_event(struct loopback *loop, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;
	struct rdma_cm_id *id;

	require(!rdma_get_cm_event(loop->channel, &event));
	require(event->event == type);
	id = event->id;
	rdma_ack_cm_event(event);
	return id;
}

static struct rdma_cm_id *listen_on_own_address(struct loopback *loop)
{
	struct ifaddrs *addresses, *each;
	struct rdma_cm_id *id = NULL;

	require(!getifaddrs(&addresses));
	for (each = addresses; each; each = each->ifa_next) {
		if (!each->ifa_addr || each->ifa_addr->sa_family != AF_INET)
			continue;
		require(!rdma_create_id(loop->channel, &id, NULL, RDMA_PS_TCP));
		if (!rdma_bind_addr(id, each->ifa_addr) && id->verbs &&
		    !strcmp(id->verbs->device->name, loop->cq->context->device->name))
			break;
		rdma_destroy_id(id);
	}
	require(each && !rdma_listen(id, 1));
	freeifaddrs(addresses);
	return id;
}

/* iWARP has no other way to connect. */
static void connect_through_cm(struct loopback *loop)
{
	struct rdma_conn_param param = { .responder_resources = 1, .initiator_depth = 1 };
	struct rdma_cm_id *listener;
	struct sockaddr_in source;

	loop->channel = rdma_create_event_channel();
	require(loop->channel);
	listener = listen_on_own_address(loop);
	source = listener->route.addr.src_sin;
	source.sin_port = 0;

	require(!rdma_create_id(loop->channel, &loop->client, NULL, RDMA_PS_TCP));
	require(!rdma_resolve_addr(loop->client, (struct sockaddr *)&source,
				   rdma_get_local_addr(listener), RESOLVE_MS));
	wait_for_event(loop, RDMA_CM_EVENT_ADDR_RESOLVED);
	require(!rdma_resolve_route(loop->client, RESOLVE_MS));
	wait_for_event(loop, RDMA_CM_EVENT_ROUTE_RESOLVED);

	param.qp_num = loop->sender->qp_num;
	require(!rdma_connect(loop->client, &param));
	loop->server = wait_for_event(loop, RDMA_CM_EVENT_CONNECT_REQUEST);
	param.qp_num = loop->receiver->qp_num;
	require(!rdma_accept(loop->server, &param));
	wait_for_event(loop, RDMA_CM_EVENT_ESTABLISHED);
	wait_for_event(loop, RDMA_CM_EVENT_ESTABLISHED);
	rdma_destroy_id(listener);
}

static struct ibv_qp *create_qp(struct ibv_pd *pd, struct ibv_cq *cq)
{
	struct ibv_qp_init_attr attr = {
		.send_cq = cq,
		.recv_cq = cq,
		.cap = { .max_send_wr = 4, .max_recv_wr = 4, .max_send_sge = 1, .max_recv_sge = 1 },
		.qp_type = IBV_QPT_RC,
	};
	struct ibv_qp *qp = ibv_create_qp(pd, &attr);

	require(qp);
	return qp;
}

struct loopback loopback_open(struct ibv_pd *pd)
{
	struct loopback loop = { .page = map_buffer(PAGE) };

	loop.mr = ibv_reg_mr(pd, loop.page, PAGE, REMOTE_ACCESS);
	loop.cq = ibv_create_cq(pd->context, 16, NULL, NULL, 0);
	require(loop.mr && loop.cq);
	loop.sender = create_qp(pd, loop.cq);
	loop.receiver = create_qp(pd, loop.cq);
	if (is_iwarp(pd)) {
		connect_through_cm(&loop);
	} else {
		connect_directly(loop.sender, loop.receiver);
		connect_directly(loop.receiver, loop.sender);
	}
	return loop;
}

void loopback_close(struct loopback *loop)
{
	if (loop->channel) {
		rdma_destroy_id(loop->server);
		rdma_destroy_id(loop->client);
		rdma_destroy_event_channel(loop->channel);
	}
	ibv_destroy_qp(loop->receiver);
	ibv_destroy_qp(loop->sender);
	ibv_destroy_cq(loop->cq);
	ibv_dereg_mr(loop->mr);
	unmap_buffer(loop->page, PAGE);
}

/* Linux 5.10's rxe refuses an access without telling the sender. */
static bool receiver_failed(struct loopback *loop)
{
	struct ibv_qp_init_attr unused;
	struct ibv_qp_attr attr;

	return !ibv_query_qp(loop->receiver, &attr, IBV_QP_STATE, &unused) &&
	       attr.qp_state == IBV_QPS_ERR;
}

static bool completes(struct loopback *loop)
{
	struct ibv_wc wc = { .status = IBV_WC_GENERAL_ERR };

	return eventually(ibv_poll_cq(loop->cq, 1, &wc) == 1 || receiver_failed(loop)) &&
	       wc.status == IBV_WC_SUCCESS;
}

/* @far is the target of a read or a write, or the buffer that receives a send. */
static bool transfer(struct loopback *loop, enum ibv_wr_opcode opcode, struct ibv_sge near,
		     struct ibv_sge far)
{
	struct ibv_recv_wr receive = { .sg_list = &far, .num_sge = 1 }, *bad_receive;
	struct ibv_send_wr *bad_send, send = {
		.sg_list = &near,
		.num_sge = !!near.length,
		.opcode = opcode,
		.send_flags = IBV_SEND_SIGNALED,
		.wr.rdma = { .remote_addr = far.addr, .rkey = far.lkey },
	};

	if (opcode == IBV_WR_SEND && ibv_post_recv(loop->receiver, &receive, &bad_receive))
		return false;
	return !ibv_post_send(loop->sender, &send, &bad_send) && completes(loop) &&
	       (opcode != IBV_WR_SEND || completes(loop));
}

static struct ibv_sge page_at(const char *iova, uint32_t key)
{
	return (struct ibv_sge){ .addr = (uintptr_t)iova, .length = PAGE, .lkey = key };
}

bool loopback_read(struct loopback *loop, enum key_type type, uint32_t key, const char *iova)
{
	struct ibv_sge own = page_at(loop->page, loop->mr->lkey);

	memset(loop->page, 0, PAGE);
	if (type == LKEY)
		return transfer(loop, IBV_WR_SEND, page_at(iova, key), own);
	if (!transfer(loop, IBV_WR_RDMA_READ, own, page_at(iova, key)))
		return false;
	/* Linux 5.10's rxe keeps the MR of its last read pinned, even once that is deregistered. */
	return transfer(loop, IBV_WR_RDMA_READ, own, page_at(loop->page, loop->mr->rkey));
}

bool loopback_write(struct loopback *loop, enum key_type type, uint32_t key, const char *iova)
{
	struct ibv_sge own = page_at(loop->page, loop->mr->lkey), nothing = {};

	if (type == LKEY)
		return transfer(loop, IBV_WR_SEND, own, page_at(iova, key));
	/* On iWARP a write completes before it lands; a send behind it shows that it has. */
	return transfer(loop, IBV_WR_RDMA_WRITE, own, page_at(iova, key)) &&
	       transfer(loop, IBV_WR_SEND, nothing, own);
}

bool key_moves_data(struct loopback *loop, enum key_type type, uint32_t key, char *start,
		    size_t length)
{
	/* Never the same twice, so that stale pages cannot match. */
	static uint64_t seed = 1 << 20;
	char *page;

	for (page = start; page < start + length; page += PAGE) {
		fill_page(page, ++seed);
		if (!loopback_read(loop, type, key, page) || !page_is_filled(loop->page, seed))
			return false;
		fill_page(loop->page, ++seed);
		if (!loopback_write(loop, type, key, page) || !page_is_filled(page, seed))
			return false;
	}
	return true;
}

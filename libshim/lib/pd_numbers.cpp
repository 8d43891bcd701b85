// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
#include "pd_numbers.hpp"

#include <linux/netlink.h>
#include <linux/rtnetlink.h>
#include <rdma/rdma_netlink.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

namespace {

struct Attempt {
    int (*run)(uint32_t, void *);
    void *context;
};

int try_attributes(const void *data, size_t length, Attempt attempt) {
    int result = ENOENT, left = static_cast<int>(length);
    for (const auto *attribute = static_cast<const rtattr *>(data);
         result == ENOENT && RTA_OK(attribute, left); attribute = RTA_NEXT(attribute, left)) {
        int type = attribute->rta_type & NLA_TYPE_MASK;
        if (type == RDMA_NLDEV_ATTR_RES_PD || type == RDMA_NLDEV_ATTR_RES_PD_ENTRY)
            result = try_attributes(RTA_DATA(attribute), RTA_PAYLOAD(attribute), attempt);
        else if (type == RDMA_NLDEV_ATTR_RES_PDN)
            result = attempt.run(*static_cast<uint32_t *>(RTA_DATA(attribute)), attempt.context);
    }
    return result;
}

int try_dump(int socket, uint32_t device_index, Attempt attempt) {
    struct {
        nlmsghdr header;
        rtattr attribute;
        uint32_t index;
    } request = {{sizeof request, RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_RES_PD_GET),
                  NLM_F_REQUEST | NLM_F_DUMP, 1, 0},
                 {RTA_LENGTH(sizeof device_index), RDMA_NLDEV_ATTR_DEV_INDEX},
                 device_index};
    if (send(socket, &request, sizeof request, 0) < 0)
        return errno;

    // The kernel's parts of a dump are no larger than this or the reader's buffer.
    alignas(nlmsghdr) char buffer[8192];
    for (;;) {
        ssize_t left = TEMP_FAILURE_RETRY(recv(socket, buffer, sizeof buffer, 0));
        if (left <= 0)
            return left < 0 ? errno : ENOENT;
        for (auto *message = reinterpret_cast<nlmsghdr *>(buffer); NLMSG_OK(message, left);
             message = NLMSG_NEXT(message, left)) {
            if (message->nlmsg_type == NLMSG_DONE || message->nlmsg_type == NLMSG_ERROR) {
                int error = -*static_cast<int *>(NLMSG_DATA(message));
                return error > 0 ? error : ENOENT;
            }
            int result = try_attributes(NLMSG_DATA(message), NLMSG_PAYLOAD(message, 0), attempt);
            if (result != ENOENT)
                return result;
        }
    }
}

} // namespace

int pindown::try_pd_numbers(uint32_t device_index, int (*attempt)(uint32_t, void *),
                            void *context) {
    int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_RDMA);
    if (fd < 0)
        return errno;
    // The kernel resumes a dump by position, so one that races with another process freeing a PD
    // can skip ours.
    int result = ENOENT;
    for (int dump = 0; dump < 4 && result == ENOENT; dump++)
        result = try_dump(fd, device_index, {attempt, context});
    close(fd);
    return result;
}

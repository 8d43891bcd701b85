// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
// The little of libfabric's ABI that the guard and doctor need, so that they build without
// libfabric's headers. selftests/stacks/fabric_client.cpp holds it against them. A table of
// operations starts with its size, and grows at its end.
#pragma once

#include <cstddef>
#include <cstdint>

namespace pindown::guard::fabric {

constexpr uint32_t version_with_import = 1 << 16 | 13;
constexpr size_t class_mem_monitor = 23;
constexpr size_t room_to_grow = 16;

struct Fid;

struct FidOps {
    size_t size;
    int (*close)(Fid *fid);
    int (*bind)(Fid *fid, Fid *other, uint64_t flags);
    void *later[room_to_grow];
};

struct Fid {
    size_t fclass;
    void *context;
    FidOps *ops;
};

struct MrOps {
    size_t size;
    int (*reg)(Fid *domain, const void *addr, size_t length, uint64_t access, uint64_t offset,
               uint64_t key, uint64_t flags, Fid **mr, void *context);
    int (*regv)(Fid *domain, const void *iov, size_t count, uint64_t access, uint64_t offset,
                uint64_t key, uint64_t flags, Fid **mr, void *context);
    int (*regattr)(Fid *domain, const void *attr, uint64_t flags, Fid **mr);
    void *later[room_to_grow];
};

struct Domain {
    Fid fid;
    void *ops;
    MrOps *mr;
};

struct Fabric;

struct FabricOps {
    size_t size;
    int (*domain)(Fabric *fabric, void *info, Domain **domain, void *context);
    void *later[room_to_grow];
};

struct Fabric {
    Fid fid;
    FabricOps *ops;
};

struct FabricAttr {
    Fabric *fabric;
    char *name;
    char *prov_name;
};

struct Info {
    void *before[13];
    FabricAttr *fabric_attr;
};

struct Monitor;

struct MonitorOps {
    size_t size;
    int (*start)(Monitor *monitor);
    void (*stop)(Monitor *monitor);
    int (*subscribe)(Monitor *monitor, const void *addr, size_t length);
    void (*unsubscribe)(Monitor *monitor, const void *addr, size_t length);
    bool (*valid)(Monitor *monitor, const void *addr, size_t length);
};

struct NotifyOps {
    size_t size;
    void (*notify)(Monitor *monitor, const void *addr, size_t length);
};

struct Monitor {
    Fid fid;
    MonitorOps *export_ops;
    NotifyOps *import_ops;
};

} // namespace pindown::guard::fabric

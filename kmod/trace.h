/* SPDX-License-Identifier: GPL-2.0 */
#undef TRACE_SYSTEM
#define TRACE_SYSTEM pindown

#if !defined(PINDOWN_TRACE_H) || defined(TRACE_HEADER_MULTI_READ)
#define PINDOWN_TRACE_H

#include <linux/tracepoint.h>

#include "cache/cache.h"

TRACE_DEFINE_ENUM(PINDOWN_CAUSE_UNMAP);
TRACE_DEFINE_ENUM(PINDOWN_CAUSE_CHANGE);
TRACE_DEFINE_ENUM(PINDOWN_CAUSE_EXIT);
TRACE_DEFINE_ENUM(PINDOWN_CAUSE_REQUEST);
TRACE_DEFINE_ENUM(PINDOWN_CAUSE_FLUSH);
TRACE_DEFINE_ENUM(PINDOWN_CAUSE_MERGE);
TRACE_DEFINE_ENUM(PINDOWN_CAUSE_LIMIT);
TRACE_DEFINE_ENUM(PINDOWN_CAUSE_PRESSURE);
TRACE_DEFINE_ENUM(PINDOWN_CAUSE_IDLE);

TRACE_EVENT(pindown_miss,
	TP_PROTO(const struct pindown_entry *e, bool kept),
	TP_ARGS(e, kept),
	TP_STRUCT__entry(
		__field(unsigned long, start)
		__field(unsigned long, length)
		__field(u32, cache)
		__field(u32, access)
		__field(bool, kept)
	),
	TP_fast_assign(
		__entry->start = e->range.start;
		__entry->length = e->range.end - e->range.start;
		__entry->cache = e->cache->id;
		__entry->access = e->range.access & PINDOWN_ACCESS_CACHEABLE;
		__entry->kept = kept;
	),
	TP_printk("cache=%u start=0x%lx length=%lu access=0x%x kept=%d",
		  __entry->cache, __entry->start, __entry->length,
		  __entry->access, __entry->kept)
);

DECLARE_EVENT_CLASS(pindown_death,
	TP_PROTO(const struct pindown_entry *e, enum pindown_cause cause),
	TP_ARGS(e, cause),
	TP_STRUCT__entry(
		__field(unsigned long, start)
		__field(unsigned long, length)
		__field(u32, cache)
		__field(u32, cause)
	),
	TP_fast_assign(
		__entry->start = e->range.start;
		__entry->length = e->range.end - e->range.start;
		__entry->cache = e->cache->id;
		__entry->cause = cause;
	),
	TP_printk("cache=%u start=0x%lx length=%lu cause=%s",
		  __entry->cache, __entry->start, __entry->length,
		  __print_symbolic(__entry->cause,
				   { PINDOWN_CAUSE_UNMAP, "unmap" },
				   { PINDOWN_CAUSE_CHANGE, "change" },
				   { PINDOWN_CAUSE_EXIT, "exit" },
				   { PINDOWN_CAUSE_REQUEST, "request" },
				   { PINDOWN_CAUSE_FLUSH, "flush" },
				   { PINDOWN_CAUSE_MERGE, "merge" },
				   { PINDOWN_CAUSE_LIMIT, "limit" },
				   { PINDOWN_CAUSE_PRESSURE, "pressure" },
				   { PINDOWN_CAUSE_IDLE, "idle" }))
);

DEFINE_EVENT(pindown_death, pindown_invalidate,
	TP_PROTO(const struct pindown_entry *e, enum pindown_cause cause),
	TP_ARGS(e, cause)
);

DEFINE_EVENT(pindown_death, pindown_evict,
	TP_PROTO(const struct pindown_entry *e, enum pindown_cause cause),
	TP_ARGS(e, cause)
);

#endif

#undef TRACE_INCLUDE_PATH
#define TRACE_INCLUDE_PATH .
#define TRACE_INCLUDE_FILE trace
#include <trace/define_trace.h>

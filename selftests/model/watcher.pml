/* SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause */
/*
 * An address space and its watcher, with one span. The model that includes this is the span's
 * client, and first defines LOST and SUSPICION_CHANGED: the span's ops. An atomic block is one
 * atomic operation, or a section under the watcher's lock that touches a shared word at most once.
 *
 * Each NO_* macro removes one safeguard, and must make an assertion fail.
 */

/* Only buffer 0 changes. */
byte page[2];		/* which page is mapped */
byte oldest[2];		/* any page before this one is known to be gone */
bool writable = true;	/* of buffer 0 */
bool forbidden;		/* an mprotect to read-only has returned */
bool clearing;		/* an event that may replace the pages is in flight */
bool protecting;	/* an mprotect is, which holds the mmap lock */

bit span_buffer;
bool watched, reprotected, splitting;

#define ALLOWED(buffer) (buffer == 1 || writable)
#define SUSPECT (reprotected || splitting)
#define IN_RANGE (watched && span_buffer == 0)
#ifdef NO_DOUBT
#define MAY_CONFIRM true
#else
#define MAY_CONFIRM (!splitting)
#endif

/* Nobody waits for an event: a span that overlaps one is refused. */
inline span_watch() {
#ifdef NO_REFUSAL
	watched = true;
#else
	watched = !(span_buffer == 0 && clearing);
#endif
	reprotected = reprotected || (span_buffer == 0 && protecting)
}

inline span_unwatch() {
	watched = false;
	splitting = false
}

inline lose_span() {
	if
#ifndef NO_INVALIDATION
	:: IN_RANGE -> span_unwatch(); LOST
#endif
	:: else -> skip
	fi
}

inline suspect_rights() {
	if
#ifndef NO_SUSPICION
	:: IN_RANGE -> reprotected = true; SUSPICION_CHANGED
#endif
	:: else -> skip
	fi
}

active proctype address_space() {
	bool replaced;

end:	do
	:: atomic { page[0] < 2 -> clearing = true; lose_span() }
		/* A thread may fault a new page in, and fill it, before the event ends. */
		atomic { page[0]++; oldest[0] = page[0] }
		clearing = false
	:: atomic { writable -> protecting = true; writable = false; suspect_rights() }
		atomic { protecting = false; forbidden = true }
	/* A split, or a discard that looks like one. */
	:: atomic { page[0] < 2 && IN_RANGE -> clearing = true; splitting = true; SUSPICION_CHANGED }
		atomic { if :: page[0]++; oldest[0] = page[0]; replaced = true :: skip fi }
		atomic {
#ifdef NO_COMPARISON
			replaced = false;
#endif
			if
			:: splitting && replaced -> lose_span()
			:: splitting && !replaced ->
#ifdef NO_LASTING_SUSPICION
				reprotected = false;
#endif
				splitting = false; SUSPICION_CHANGED
			:: else
			fi;
			clearing = false; replaced = false
		}
	/* fork() or NUMA balancing: the rights stay. */
	:: atomic { IN_RANGE && !reprotected -> suspect_rights() }
	od
}

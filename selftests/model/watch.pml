/* SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause */
/*
 * A watch, under sequential consistency. Its owner watches buffer 0, registers it, and uses the
 * key again for as long as the state allows.
 */
mtype = { CHANGED, UNCHANGED, SUSPECTED };
mtype state = CHANGED;

#define LOST state = CHANGED
#define SUSPICION_CHANGED state = (SUSPECT -> SUSPECTED : UNCHANGED)
#include "watcher.pml"

active proctype owner() {
	byte key_page, floor;
	bool must_fail;

end_watch:
	atomic {
		!protecting && writable -> span_watch();	/* under the mmap lock */
		if
		:: watched -> SUSPICION_CHANGED
		:: else -> LOST
		fi
	}
	key_page = page[0];

	do
	:: atomic { floor = oldest[0]; must_fail = forbidden }
		if
		:: state == UNCHANGED
		:: state == CHANGED -> break
		:: state == SUSPECTED ->
			atomic {
				!protecting;	/* RECHECK */
				if
#ifdef NO_FINALITY
				:: writable && MAY_CONFIRM ->
#else
				:: watched && writable && MAY_CONFIRM ->
#endif
					reprotected = false; SUSPICION_CHANGED
				:: else -> break
				fi
			}
		fi;
		assert(key_page >= floor && !must_fail)
	od;
	atomic { span_unwatch(); reprotected = false; LOST }
	goto end_watch
}

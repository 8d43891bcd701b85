/* SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause */
/*
 * The slot protocol, under sequential consistency. Two threads compete for one slot on behalf of
 * two buffers, so the slot is reused. A hit goes for the slot whatever is in it, as it may when its
 * guess is out of date. An atomic block is one atomic operation, or a section under cache->lock
 * that touches the word at most once.
 *
 * Each NO_* macro removes one safeguard, and must make an assertion fail.
 */
mtype = { FREE, PENDING, LIVE, DEAD, DOOMED };

/* The address space. Only buffer 0 changes. */
byte page[2];		/* which page is mapped */
byte oldest[2];		/* any page before this one is known to be gone */
bool writable = true;	/* of buffer 0 */
bool forbidden;		/* an mprotect to read-only has returned */
bool invalidating;	/* between range_start and range_end */
bool in_doubt;		/* and it may be a split or a discard; any other holds the mmap lock */

/* The word and the slot. A key stands for the buffer and the page that its MR pinned. */
byte holders;
bool dead = true, recheck;
bit slot_buffer, key_buffer;
byte key_page;

/* The kernel's entry. */
mtype state = FREE;
bit entry_buffer;
bool collided, registered;

#define ALLOWED(buffer) (buffer == 1 || writable)
#ifdef NO_DOUBT
#define MAY_RECHECK (!invalidating || in_doubt)
#else
#define MAY_RECHECK (!invalidating)
#endif

inline doom_if_released() {
	if
	:: state == DEAD && holders == 0 -> state = DOOMED
	:: else
	fi
}

inline bury() {
	dead = true;
	state = DEAD;
	doom_if_released()
}

inline release() {
	atomic { assert(holders > 0); holders-- }
	last = dead;
	last = last && holders == 0;
	atomic {
		if
		:: last -> doom_if_released()	/* REAP, perhaps on a slot that was reused since */
		:: else
		fi;
		last = false
	}
}

proctype thread(byte rounds) {
	bit want;
	byte floor, pinned;
	bool last, must_fail;

next:	atomic {
		if
		:: rounds == 0 -> goto done
		:: else -> rounds--
		fi;
		if :: want = 0 :: want = 1 fi;
		floor = oldest[want];
		must_fail = want == 0 && forbidden
	}

	/* The hit path. By the time of its addition the entry may be dead, or gone. */
	if
	:: dead || recheck -> goto ioctl
	:: else
	fi;
	holders++;
#ifndef NO_SECOND_LOOK
	if
	:: dead || recheck -> release(); goto ioctl
	:: else
	fi;
#endif
#ifndef NO_MATCH
	if
	:: slot_buffer != want -> release(); goto ioctl
	:: else
	fi;
#endif
	goto use;

ioctl:	atomic {
		if
		:: state == LIVE && entry_buffer == want && !recheck -> holders++; goto use
		:: state == LIVE && entry_buffer == want && recheck && MAY_RECHECK && ALLOWED(want) ->
			recheck = false; holders++; goto use
		:: state == FREE -> state = PENDING; entry_buffer = want
		:: else -> goto next		/* refused, or served by another slot */
		fi
	}
	atomic { !invalidating -> collided = false }	/* mmu_interval_read_begin() */
	atomic {
		if
		:: ALLOWED(want) -> pinned = page[want]; registered = true
		:: else -> state = FREE; goto next
		fi
	}
	slot_buffer = want;
	atomic { key_buffer = want; key_page = pinned; pinned = 0 }
	atomic {
#ifdef NO_RACE_RETRY
		collided = false;
#endif
#ifdef NO_ADDITION
		holders = 0;
#endif
		holders++; recheck = false; dead = collided;
		state = (collided -> DEAD : LIVE)
	}

use:	assert(registered && key_buffer == want && key_page >= floor && !must_fail);
	release();
	goto next;
done:
}

inline notify(protection) {
	invalidating = true;
#ifndef NO_INVALIDATION
	if
	:: entry_buffer == 0 && state == PENDING -> collided = true
	:: entry_buffer == 0 && state == LIVE && protection -> recheck = true
	:: entry_buffer == 0 && state == LIVE && !protection -> bury()
	:: else
	fi
#endif
}

active proctype address_space() {
end:	do
	:: atomic { page[0] < 2 -> notify(false) }
		page[0]++;
		atomic { invalidating = false; oldest[0] = page[0] }
	:: atomic { writable -> notify(true) }
		writable = false;
		atomic { invalidating = false; forbidden = true }
	:: atomic { page[0] < 2 -> notify(true); in_doubt = true }
		/* A thread may fault a new page in, and fill it, before the event ends. */
		atomic { if :: page[0]++; oldest[0] = page[0] :: skip fi }
		atomic {
#ifndef NO_COMPARISON
			if
			:: state == LIVE && entry_buffer == 0 && key_page != page[0] -> bury()
			:: else
			fi;
#endif
			invalidating = false; in_doubt = false
		}
	:: atomic { !invalidating && state == LIVE && entry_buffer == 0 -> recheck = true }
	od
}

active proctype worker() {
end:	do
	:: state == LIVE && holders == 0 ->	/* evict: look, then compare and swap */
		atomic {
			if
#ifdef NO_EVICTION_CAS
			:: state == LIVE -> dead = true; state = DOOMED
#else
			:: state == LIVE && holders == 0 -> bury()
#endif
			:: else
			fi
		}
	:: atomic { state == DOOMED -> registered = false; state = FREE }
	od
}

init {
	atomic { run thread(1); run thread(3) }
	_nr_pr == 3;
	/* With no holder left, nothing still waits for one. */
	assert(holders == 0 && state != DEAD && state != PENDING)
}

/* SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause */
/*
 * The slot protocol, under sequential consistency. Two threads compete for one slot on behalf of
 * two buffers, so the slot is reused. A hit goes for the slot whatever is in it, as it may when its
 * guess is out of date. watcher.pml has the address space, and the conventions.
 */
mtype = { FREE, PENDING, LIVE, UNKEPT, DEAD, QUEUED };

/* The word and the slot. A key stands for the buffer and the page that its MR pinned. */
byte holders;
bool dead = true, recheck;
bit slot_buffer, key_buffer;
byte key_page;

/* The kernel's entry. */
mtype state = FREE;
bool registered;

#define INDEXED (state == LIVE || state == UNKEPT)
#ifdef NO_UNKEPT_KILL
#define KILLABLE (state == LIVE)
#else
#define KILLABLE INDEXED
#endif
/* An unkept entry's word is dead, so only the kernel knows of its suspicion. */
#ifdef NO_UNKEPT_RECHECK
#define MUST_RECHECK (state == LIVE && SUSPECT)
#else
#define MUST_RECHECK SUSPECT
#endif

inline queue_if_released() {
	if
	:: (state == DEAD || state == UNKEPT) && holders == 0 ->
		watched = false; splitting = false; state = QUEUED
	:: else
	fi
}

inline kill() {
	dead = true;
	state = DEAD;
	queue_if_released()
}

/* A pending entry learns of both when it is published. */
#define LOST if :: KILLABLE -> kill() :: else fi
#define SUSPICION_CHANGED recheck = (state == LIVE -> SUSPECT : recheck)
#include "watcher.pml"

inline free_entry() {
	span_unwatch();
	reprotected = false; registered = false; span_buffer = 0; state = FREE
}

inline release() {
	atomic { assert(holders > 0); holders-- }
	last = dead;
	last = last && holders == 0;
	atomic {
		if
		:: last -> queue_if_released()	/* REAP, perhaps on a slot that was reused since */
		:: else
		fi;
		last = false
	}
}

proctype thread(byte rounds) {
	bit want;
	byte floor, pinned;
	bool last, must_fail, retried;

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
		:: INDEXED && span_buffer == want && !MUST_RECHECK -> holders++; goto use
		:: INDEXED && span_buffer == want && MUST_RECHECK &&
		   !protecting && ALLOWED(want) && MAY_CONFIRM ->
			reprotected = false; SUSPICION_CHANGED; holders++; goto use
		:: state == FREE -> state = PENDING; span_buffer = want; span_watch()
		:: else -> goto next		/* refused, or served by another slot */
		fi
	}
pin:	atomic {
		!protecting;			/* the mmap lock */
		if
		:: ALLOWED(want) -> pinned = page[want]; registered = true
		:: else -> free_entry(); pinned = 0; retried = false; goto next
		fi
	}
	/* If an event has overtaken the registration, and has ended, the kernel may try again. */
	atomic {
		if
		:: !watched && !clearing && !retried ->
			span_watch();
#ifndef NO_REREGISTRATION
			registered = false; retried = true; goto pin
#endif
		:: retried = false
		fi
	}
	slot_buffer = want;
	atomic { key_buffer = want; key_page = pinned; pinned = 0 }
	atomic {
#ifdef NO_RACE_CHECK
		watched = true;
#endif
#ifdef NO_ADDITION
		holders = 0;
#endif
		if
		:: watched -> state = LIVE
		:: watched -> state = UNKEPT	/* a limit keeps it out */
		:: else -> state = DEAD
		fi;
		holders++; dead = state != LIVE;
#ifdef NO_FLAG_AT_BIRTH
		recheck = false
#else
		recheck = SUSPECT
#endif
	}

use:	assert(registered && key_buffer == want && key_page >= floor && !must_fail);
	release();
	goto next;
done:
}

active proctype worker() {
end:	do
	:: state == LIVE && holders == 0 ->	/* evict: look, then compare and swap */
		atomic {
			if
#ifdef NO_EVICTION_CAS
			:: state == LIVE -> span_unwatch(); dead = true; state = QUEUED
#else
			:: state == LIVE && holders == 0 -> span_unwatch(); kill()
#endif
			:: else
			fi
		}
	:: atomic { state == QUEUED -> free_entry() }
	od
}

init {
	atomic { run thread(1); run thread(3) }
	_nr_pr == 3;
	/* With no holder left, nothing still waits for one. */
	assert(holders == 0 && state != DEAD && state != UNKEPT && state != PENDING)
}

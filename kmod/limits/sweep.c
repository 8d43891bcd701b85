// SPDX-License-Identifier: GPL-2.0
/* A cache's periodic sweep: the idle time, compaction, limits that fell, and retries. */
#include <linux/mm.h>

#include "base/base.h"
#include "limits.h"

#define MAX_SWEEP_MS 2000ULL	/* a word's hit count must not wrap in this */
#define MIN_SWEEP_MS 10ULL

static u64 idle_ms(const struct pindown_cache *cache)
{
	return min(READ_ONCE(cache->settings.idle_ms), READ_ONCE(pindown_idle_ms) ?: U64_MAX);
}

/**
 * pindown_sweep_later() - see that a sweep is on its way
 * @cache: attached. Sweeps go on for as long as it has entries.
 */
void pindown_sweep_later(struct pindown_cache *cache)
{
	u64 least, period;

	if (delayed_work_pending(&cache->sweeper.work))
		return;
	/* Neither many slots nor many caches may let a user keep a worker busy. */
	least = MIN_SWEEP_MS + READ_ONCE(cache->table.header->nr_slots) / 64 +
		READ_ONCE(cache->accounts.of[PINDOWN_USER]->users);
	period = min(max(idle_ms(cache) / 4, least), MAX_SWEEP_MS);
	queue_delayed_work(system_dfl_wq, &cache->sweeper.work, msecs_to_jiffies(period));
}

/*
 * Compaction passes over a pinned anonymous page and raises no event, so the
 * only sign that a pin is in its way is that it ran. kcompactd's background
 * work does not count: nobody waits for that.
 */
static unsigned long compactions(void)
{
	unsigned long sum = 0;
#if defined(CONFIG_COMPACTION) && defined(CONFIG_VM_EVENT_COUNTERS)
	int cpu;

	for_each_online_cpu(cpu)
		sum += per_cpu(vm_event_states, cpu).event[COMPACTMIGRATE_SCANNED] -
		       per_cpu(vm_event_states, cpu).event[KCOMPACTD_MIGRATE_SCANNED];
#endif
	return sum;
}

struct sweep {
	u64 idle_ms;
	enum pindown_cause cause;
};

static void sweep_entry(struct pindown_entry *entry, void *arg)
{
	const struct sweep *sweep = arg;

	/* The notifier tells of an exit only to entries that are watched. */
	if (entry->cache->watcher->exited)
		pindown_process_gone(entry);
	if (entry->state == PINDOWN_LIVE) {
		pindown_note_use(entry);
		if (jiffies_to_msecs(jiffies - entry->last_used) >= sweep->idle_ms)
			pindown_kill_idle(entry, sweep->cause);
	}
	pindown_queue_if_released(entry);
}

static void sweep_work(struct work_struct *work)
{
	struct pindown_cache *cache = container_of(work, struct pindown_cache, sweeper.work.work);
	struct sweep sweep = { idle_ms(cache), PINDOWN_CAUSE_IDLE };
	unsigned long seen = compactions();

	if ((long)(seen - cache->sweeper.compactions) > 0 && sweep.idle_ms > MAX_SWEEP_MS / 2)
		sweep = (struct sweep){ MAX_SWEEP_MS / 2, PINDOWN_CAUSE_PRESSURE };
	cache->sweeper.compactions = seen;

	pindown_visit_entries(cache, sweep_entry, &sweep);
	pindown_fit_limits(cache);
	/* A task that was killed may have left failed entries in the queue. */
	if (!list_empty(&cache->reaper.failed) || !list_empty(&cache->reaper.queued))
		pindown_reap(cache);
	if (!xa_empty(&cache->entries))
		pindown_sweep_later(cache);
}

/**
 * pindown_sweeper_init() - prepare a cache's sweeper
 * @sweeper: part of the cache
 */
void pindown_sweeper_init(struct pindown_sweeper *sweeper)
{
	INIT_DELAYED_WORK(&sweeper->work, sweep_work);
	sweeper->compactions = compactions();
}

# Holds the results against the targets, as a Markdown table. Input: an array of the parts' JSON.
def rows($work; $subject): .results[] | select(.work == $work and .subject == $subject);
def median($work; $subject; point; $metric): rows($work; $subject) | select(point)[$metric].median;

# One subject's median time over another's, at each chosen point.
def ratios($work; $above; $below; point):
  [[median($work; $above; point; "ns")], [median($work; $below; point; "ns")]]
  | transpose | map(.[0] / .[1]);

# The same for a CPU whose speed changes: the median of the ratios within each round.
def paired($work; $above; $below; point):
  [[rows($work; $above, $below) | select(point)] | group_by([.size, .entries])[]
    | map(.ns.samples) | transpose | map(.[0] / .[1]) | sort | .[length / 2 | floor]];

def rounded: if . >= 100 then round elif . >= 1.1 then . * 100 | round / 100 else . * 1000 | round / 1000 end;
def row($name; $target; holds):
  "| \($name) | \($target) | \(rounded) | \(if holds then "met" else "**missed**" end) |";
def at_least($name; $bound): row($name; "≥ \($bound)"; . >= $bound);
def at_most($name; $bound): row($name; "≤ \($bound)"; . <= $bound);

# Where a target spans several sizes, the worst of them stands for all.
def native:
  (paired("hit"; "ucx"; "library"; true) | min | at_least("a hit: UCX / library"; 2)),
  (paired("hit"; "ucx"; "shim"; true) | min | at_least("a hit: UCX / shim under exact"; 1.5));

def guard($name; $bound):
  [.results[] | select(.work | startswith($name)) | .guarded / .alone] | max | at_most("\($name): guarded / alone"; $bound);

def stacks: guard("UCX, a hit"; 1.03), guard("libfabric, a hit"; 1.08), guard("UCX, a miss", "libfabric, a miss"; 1.08);

def driver:
  (ratios("hit"; "verbs"; "default"; true) | min | at_least("a reused buffer: verbs / default"; 3)),
  ([rows("hit-counts"; "default") | .system_calls.median + .commands.median] | max
    | at_most("its system calls and firmware commands"; 0));

def pool:
  ([ratios("fresh-pool"; "verbs"; "default", "library"; true)[]] | min | at_least("a fresh pool: verbs / pindown"; 1.6)),
  ([ratios("resident-pool"; "default", "library"; "verbs"; true)[]] | max | at_most("a resident pool: pindown / verbs"; 1.02));

def misses: ratios("miss"; "library"; "verbs"; true) | max | at_most("a miss: library / verbs"; 1.02);

def traces:
  [rows("trace"; "library", "ucx") | select(.limit == null)] | group_by(.subject) | map(map(.registrations.median) | add)
  | .[0] / .[1] | at_most("registrations of five real programs: library / UCX"; 1);

"| part | figure | target | measured | |",
"| --- | --- | --- | --- | --- |",
(.[] | "| \(.part) " + (
  (select(.part == "native") | native),
  (select(.part | startswith("mlx5")) | driver),
  (select(.part == "stacks") | stacks),
  (select(.part == "pool") | pool),
  (select(.part == "icount" or .part == "adapter") | misses),
  (select(.part == "traces" or .part == "adapter") | traces),
  (select(.part == "node") | rows("node"; "shim").first_alone_ns
    | at_most("instructions for the first cached registration"; 150000))))

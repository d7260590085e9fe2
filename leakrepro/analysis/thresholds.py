"""The numbers that a verdict and a diagnosis depend on, each with its reason.

A share is a share of the growth, unless its comment says otherwise.
"""

from typing import NamedTuple

from leakrepro.units import KIB, MIB

# ---- Shares that many rules use ----

MOST = 0.5  # what explains this much explains the growth
SOME = 0.25  # a layer that rose by less did not take part in it
NEARLY_ALL = 0.8  # if this much of a small growth is explained, the rest may be only the error of the estimates
ESTIMATE_ERROR = 0.07  # the share of a large growth that may be only that error
LITTLE = 0.1  # what accounts for less is ruled out

# ---- The least growth that counts ----


class Sensitivity(NamedTuple):
    rate: float  # the least growth per step
    sustained: float  # steady growth, not counting its largest part
    jump: float  # growth of any shape


IN_USE = Sensitivity(512, 128 * KIB, 4 * MIB)  # a history of losses, at a few floats a step, stays under this rate
GPU_IN_USE = Sensitivity(200, 32 * KIB, 4 * MIB)  # a kept GPU scalar takes a block of 256 or 512 bytes
RESIDENT = Sensitivity(4 * KIB, 16 * MIB, 128 * MIB)  # healthy runs gain up to 122 MiB while their allocator settles
RESIDENT_LINE = RESIDENT._replace(sustained=MIB)  # settling is uneven, so much less will do if it is a straight line
HANDLES = Sensitivity(0.005, 32, 64)  # descriptors or threads; workers, ranks and pools take dozens as they start
JUMP_OF_LEVEL = 0.01  # in a large process, a jump must also be this share of the level
# Faint growth counts only above this many times the least rate. Frameworks fill small caches at 1 to 3 KiB a step,
# which calls for no longer run.
FAINT_RATES = 6
SMALL_CACHES = MIB  # libraries make this many small objects in fits and starts, as they first use a feature
SMALL_GARBAGE = 16 * MIB  # a healthy program can have this much waiting for Python's next full collection
MUCH_GARBAGE = 64 * MIB  # a large program can have this much waiting; more raises its peak enough to matter
# To excuse growth as garbage, the collection and the caches together must give back this share of it.
GARBAGE_FREED = 0.75
GARBAGE_COLLECTED = 0.6  # the collection alone must free this; start-up's caches would excuse any small leak
# The least growth that counts outside the main phase. An evaluation rightly collects predictions, and a short phase is
# warm-up.
CLEAR_GROWTH = 16 * MIB
LONG_PHASE = 100  # steps; an earlier phase this long is held to the same standard as the main one
LEAST_WORKER_LEAK = MIB  # a worker's garbage is not collected at the end, so less cannot be told from it

# ---- The shape of a curve ----

MAX_POINTS = 1000  # more add time, and no accuracy
MIN_POINTS = 10  # two for each block
LONGEST_GAP = 0.3  # of the run, between two readings; a longer gap could hide a whole block
WARMUP_SHARE, MAX_WARMUP_STEPS = 0.2, 200  # growth that ends within both is warm-up
TAIL_SHARES = (0.8, 0.4, 0.2)  # the last parts of the run that are searched for growth; short ones find late starts
LAST_STRETCH = 0.1  # of the run; growth that ends within it is not known to have ended
FEWEST_TAIL_POINTS = 8  # for a tail, a slope or a block's lowest points to mean anything
BLOCKS = 5  # a tail is cut into this many blocks; of four gaps, one can be a jump and three still show a trend
RATE_BLOCKS = 9  # a rate uses this many blocks, since its interval needs more slopes
SPIKE_WIDTH = 0.02  # of the run; anything narrower is one step's scratch space
MEDIAN_OF = 5  # readings in a rolling median, for a timer that catches steps half done
NOISE_MARGIN = 1.5  # a rise stands out if it is this many times the largest rise that was given back
# A rise must also be this many times the scatter of single readings, and of a block's lowest reading.
JITTER_MARGIN, LUCK_MARGIN = 8, 5
OUTLIER = 4  # a slope this many times further from the median than any other is a one-off jump
NOTCHES = 32  # a rise is cut into this many equal notches, to time the pauses between them
# Growth is over, doubtful or overdue once its last pause is this many times as long as its earlier ones.
OVER, DOUBTFUL, OVERDUE = 2.5, 2, 1.25
# Growth whose pace has halved is slowing, and not just uneven, if its last rise is under this share of the one before.
STILL_FALLING = 0.9
BEND = 0.375  # growth may lose this share of its pace over the whole run and still be a line
SPENT = 0.01  # of the whole rise; slowing growth that gains less in the last block has stopped
LEVEL_TOLERANCE = 0.02  # a curve has reached its level once it is within this share of its rise
LARGE_JUMP = 0.2  # of a rise; two of these make a staircase, which may go on
# Ever stricter tests of straightness. Each is the slowest block's pace over the fastest block's.
UNEVEN, EVEN_PEAKS, LINE, STRAIGHT = 0.25, 0.4, 0.6, 0.8
STRAIGHT_STEPS = 50  # the shortest line that counts for being straight
PEAK_MARGIN = 5  # peaks must rise by this many times their largest fall, as they are far noisier than lows
TOOTH_POINTS = 3  # the least width of a sawtooth's tooth; a step's temporaries are narrower
BRIEF_REST = 1 / 3  # of the growth's length; a fragmenting heap rests this long between bursts
PILING_UP = 0.5  # objects a step, which any kept tensor exceeds
START_UP_SECONDS = 5  # with no steps and no loop, growth this early may be imports and loading
SHUTDOWN_SECONDS = 3.0  # memory falls during this time as a program exits

# ---- From the layers to one verdict ----

# Memory in use is the clearer signal, so what an allocator holds outweighs it only by growing this many times as much.
SHARP_WEIGHT = 3
MASKED_WEIGHT = 5  # beside a clean leak, a noisy rise this many times as fast gives the rate to report
FATAL_SHARE = 0.05  # of the peak and the failed request together; less growth is not what exhausted the memory
# A native call that climbs steadily for this long is as likely to leak in a loop of its own as to build one result.
LONG_CALL_SECONDS = 60
SEEN_PASS_SECONDS = 1  # the probe looks at a pass this long often enough to tell that it is one
FOLLOWS_CORRELATION = 0.9  # for a counter to rise with the memory
LONGER = 4  # an inconclusive run is advised to take this many times the steps

# ---- The diagnosis ----

LEAK_SHARE = 0.09  # for a holder to be named as a leak of its own: a tenth, less the error of the estimates
COUNTED_SHARE = 0.02  # for a path to count towards a leak that has several
LEADING_SHARE = 0.15  # for garbage, compiled code or the visible part of an extension's objects to be a cause
OVERLAP = 1.25  # two findings that add up to more than this describe the same bytes, as estimates are rough
DWARFS = 10  # times the growth; an experiment that frees more has freed what start-up left
TINY_HOLDER = 0.02  # during a pause in the growth, even a list of losses would seem to account for all of it
STAYS = 0.9  # a holder must keep this share of its last size; a variable with one step's result comes and goes
RECENT_SNAPSHOTS = 4  # a holder that gains no entries must grow in all of this many last snapshots
SNAPSHOTS_AT_A_JUMP = 3  # a rise that spans more snapshots is not one jump
SLOPE_READINGS = (10, 200)  # the fewest for a slope between two snapshots, and the most that are compared in pairs
TIED = 0.8  # a line with this share of the busiest line's count is just as likely
REPEATS = 3  # times that something must be seen; once or twice is start-up
SMALL_ARRAY = KIB  # what a scalar array costs besides its data, so that a list of them counts as arrays
THREAD_BYTES = 256 * KIB  # the most that an idle thread takes, with its stack and its objects

# The accounts.
MANY_RISES = 10  # this many rises make growth steady; one call that builds something seldom climbs so evenly
LEAST_KEPT = MIB  # where no steps are counted, this much in a container that nothing uses is a leak
MUCH_UNEXPLAINED = 4 * MIB  # in one account; a run with more is not known to be healthy
UNUSED_SHARE = 0.75  # a container with this share of its bytes unread keeps far more than is used
FLIGHT_RECORDER_ENTRY = 3 * KIB  # an entry with a shallow stack takes about 1.4 KiB

# The recorder's stacks.
END_STRETCH = 0.15  # of the growth's length; with ten steps or more, such a stretch has a low between two steps
FEW_CELLS = 8  # growth that spans more cells of the recorder's curve can do without its first cell
SAMPLING_ERRORS = 2  # a line's growth must exceed this many standard errors, which takes about four samples
LEAST_STACK_GROWTH = 64 * KIB  # a few steps' worth of small results

# The breakdown of a peak.
SAME_PEAK = 0.03  # of the rise above the imports; the probe does not look again for a smaller rise
PEAK_PART = 0.05  # of the peak, for a request, a table or a saving to be worth naming
PEAK_LINE = 0.01  # of the peak, for a line to be worth naming
USUAL_STEPS = 3  # the first steps are never called unusual, since they make the optimizer's state
UNUSUAL = 0.5  # a step is unlike the others if they all needed less than this share of it
UPDATE_COPIES = 4  # an optimizer's temporaries can take this many copies of the parameters
HEAD_COPIES = 3  # of a head's output, in the backward pass of its loss: the log-probabilities and two gradients
BACKWARD_COPIES = 3  # of the largest array, while one layer's gradients are computed
KERAS_OUTPUT_COPIES = 1.5  # of the layers' outputs, which a compiled step of Keras keeps with their gradients
LEAST_AUTOCAST_SAVING = 128 * MIB  # on a CPU, where smaller savings were often far below their estimates
ADAFACTOR_STATE = 0.2  # of the optimizer's state; if Adafactor keeps more, as for convolutions, SGD is advised
# A plan allows for these multiples of the activations, by how they are known.
PLAN_ALLOWANCE = {"measured": 1.05, "estimated": 1.2, "partial": 4}
PLAN_MARGIN = 0.03  # of all that is alive, for code and caches that are loaded later
HEAP_WASTE = 2  # times a step's temporaries may lie free in malloc's heap; a small language model had 1.4
GPU_WASTE = 0.2  # the same, for a GPU's caching allocator
GPU_FRAGMENTED = 0.2  # unused memory against used; PyTorch's rounding alone leaves under a tenth

# One rank differs from the usual one if it leaks this many times as fast, or holds this many times as much and this
# much more. Ranks get different data, and the first often logs and saves too, so smaller differences are normal.
RANK_FASTER = 2
RANK_LARGER, RANK_LARGER_BYTES = 1.5, 64 * MIB

"""The numbers that a verdict and a diagnosis depend on, each with its reason. A share is of the growth, unless said."""

from typing import NamedTuple

from leakrepro.units import KIB, MIB

# ---- Shares that many rules use ----

MOST = 0.5  # what explains this much explains the growth
SOME = 0.25  # a layer that rose by less did not take part in it
NEARLY_ALL = 0.8  # of a small growth, the rest may be only the error of the estimates
ESTIMATE_ERROR = 0.07  # and of a large one
LITTLE = 0.1  # what accounts for less is ruled out

# ---- The least growth that counts ----


class Sensitivity(NamedTuple):
    rate: float  # a step
    sustained: float  # steady growth, not counting its largest part
    jump: float  # growth of any shape


IN_USE = Sensitivity(512, 128 * KIB, 4 * MIB)  # a history of losses, at a few floats a step, stays under this rate
GPU_IN_USE = Sensitivity(200, 32 * KIB, 4 * MIB)  # a kept GPU scalar takes a block of 256 or 512 bytes
RESIDENT = Sensitivity(4 * KIB, 16 * MIB, 128 * MIB)  # healthy runs gain up to 122 MiB while their allocator settles
RESIDENT_LINE = RESIDENT._replace(sustained=MIB)  # settling is uneven, so much less will do if it is a straight line
HANDLES = Sensitivity(0.005, 32, 64)  # descriptors or threads; workers, ranks and pools take dozens as they start
JUMP_OF_LEVEL = 0.01  # in a large process, a jump must also be this share of the level
FAINT_RATES = 6  # times the least rate; frameworks fill small caches at 1 to 3 KiB a step, which needs no longer run
SMALL_CACHES = MIB  # libraries make this many small objects in fits and starts, as they first use a feature
SMALL_GARBAGE = 16 * MIB  # a healthy program can have this much waiting for Python's next full collection
MUCH_GARBAGE = 64 * MIB  # and a large one up to this much; more raises its peak enough to matter
GARBAGE_FREED = 0.75  # of such growth, that the collection and the caches must give back between them to excuse it
GARBAGE_COLLECTED = 0.6  # and the collection alone, since caches from start-up would excuse any small leak
CLEAR_GROWTH = 16 * MIB  # for another phase: an evaluation rightly collects predictions, and a short one is warm-up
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
BLOCKS = 5  # of a tail; with four gaps, one can be a jump and three still show a trend
RATE_BLOCKS = 9  # for a rate, whose interval needs more slopes than that
SPIKE_WIDTH = 0.02  # of the run; anything narrower is one step's scratch space
MEDIAN_OF = 5  # readings, where a timer catches steps half done
NOISE_MARGIN = 1.5  # times the largest rise that was given back, for a rise to stand out
JITTER_MARGIN, LUCK_MARGIN = 8, 5  # likewise, times the scatter of single readings and of a block's lowest
OUTLIER = 4  # times further from the median slope than any other, for a slope to be a one-off jump
NOTCHES = 32  # that a rise is cut into, to time the pauses between them
OVER, DOUBTFUL, OVERDUE = 2.5, 2, 1.25  # times its earlier pauses that the last one lasts, for growth to be each
STILL_FALLING = 0.9  # of the gap before, for a pace that has halved to be slowing and not just uneven
BEND = 0.375  # of its pace, that growth may lose over the whole run and still be a line
SPENT = 0.01  # of the whole rise; slowing growth that gains less in the last block has stopped
LEVEL_TOLERANCE = 0.02  # of a rise, within which a curve has reached its level
LARGE_JUMP = 0.2  # of a rise; two of these make a staircase, which may go on
UNEVEN, EVEN_PEAKS, LINE, STRAIGHT = 0.25, 0.4, 0.6, 0.8  # slowest block over fastest: ever stricter straightness
STRAIGHT_STEPS = 50  # the shortest line that counts for being straight
PEAK_MARGIN = 5  # times the largest fall of the peaks, for their rise to count; peaks are far noisier than lows
TOOTH_POINTS = 3  # the least width of a sawtooth's tooth; a step's temporaries are narrower
BRIEF_REST = 1 / 3  # of the growth's length; a fragmenting heap rests this long between bursts
PILING_UP = 0.5  # objects a step, which any kept tensor exceeds
START_UP_SECONDS = 5  # with no steps and no loop, growth this early may be imports and loading
SHUTDOWN_SECONDS = 3.0  # in which memory falls as a program exits

# ---- From the layers to one verdict ----

SHARP_WEIGHT = 3  # memory in use is the sharper signal, so what an allocator holds has to outrun it by this
MASKED_WEIGHT = 5  # times a clean leak's rate, for a noisy rise beside it to be the rate to give
FATAL_SHARE = 0.05  # of the peak; less growth is not what exhausted the memory
FOLLOWS_CORRELATION = 0.9  # for a counter to rise with the memory
LONGER = 4  # times the steps, for a run that could not be called

# ---- The diagnosis ----

LEAK_SHARE = 0.09  # for a holder to be named as a leak of its own: a tenth, less the error of the estimates
COUNTED_SHARE = 0.02  # for a path to count towards a leak that has several
LEADING_SHARE = 0.15  # for garbage, compiled code or the visible part of an extension's objects to be a cause
OVERLAP = 1.25  # two findings that add up to more than this describe the same bytes, as estimates are rough
DWARFS = 10  # times the growth; an experiment that frees more has freed what start-up left
TINY_HOLDER = 0.02  # during a pause in the growth, even a list of losses would seem to account for all of it
STAYS = 0.9  # of its last size, that a holder must keep; a variable with one step's result comes and goes
RECENT_SNAPSHOTS = 4  # in all of which a holder must grow, if it gains no entries
SNAPSHOTS_AT_A_JUMP = 3  # over more of them, a rise is not one jump
SLOPE_READINGS = (10, 200)  # the fewest for a slope between two snapshots, and the most that are compared in pairs
TIED = 0.8  # of the busiest line's count, for another line to be as likely
REPEATS = 3  # times that something must be seen; once or twice is start-up
SMALL_ARRAY = KIB  # what a scalar array costs besides its data, so that a list of them counts as arrays
THREAD_BYTES = 256 * KIB  # that an idle thread can take, with its stack and its objects

# The accounts.
MANY_RISES = 10  # cells of a curve in which it rose; one call that builds something seldom climbs so evenly
LEAST_KEPT = MIB  # in a container that nothing uses, to be a leak where no steps are counted
MUCH_UNEXPLAINED = 4 * MIB  # in one account; a run with more is not known to be healthy
UNUSED_SHARE = 0.75  # of what is collected; with this much unread, it keeps far more than is used
FLIGHT_RECORDER_ENTRY = 3 * KIB  # one with a shallow stack takes about 1.4 KiB

# The recorder's stacks.
END_STRETCH = 0.15  # of the growth's length; with ten steps or more, its lowest point is between two of them
FEW_CELLS = 8  # of a curve; growth that spans more can do without its first
SAMPLING_ERRORS = 2  # that a line's growth must exceed, which takes about four samples
LEAST_STACK_GROWTH = 64 * KIB  # a few steps' worth of small results

# The breakdown of a peak.
SAME_PEAK = 0.03  # of the rise above the imports; the probe does not look again for a smaller rise
PEAK_PART = 0.05  # of the peak, for a request, a table or a saving to be worth naming
PEAK_LINE = 0.01  # and for a line
USUAL_STEPS = 3  # the first ones differ anyway, as they make the optimizer's state
UNUSUAL = 0.5  # a step is unlike the others if they all needed less than this share of it
MIXED_PRECISION = 0.45  # of the activations; normalizations and losses stay in float32
UPDATE_COPIES = 4  # of the parameters, that a compiled optimizer's temporaries can take
GPU_FRAGMENTED = 0.2  # unused memory against used; PyTorch's rounding alone leaves under a tenth

"""A diagnosis in sentences."""

import string
from collections.abc import Sequence
from typing import Any

from leakrepro.analysis import allocator
from leakrepro.analysis.diagnosis.causes import Blame, Fact, Finding, Ground
from leakrepro.analysis.diagnosis.diagnose import Conclusion
from leakrepro.analysis.diagnosis.evidence import Evidence
from leakrepro.messages import peak
from leakrepro.messages.advice import advise
from leakrepro.messages.places import Place, Places
from leakrepro.messages.server import describe_route
from leakrepro.messages.verdict import position
from leakrepro.record.diagnosis import Diagnosis, Example
from leakrepro.record.inspection import Holder, Site
from leakrepro.units import format_number, format_size, how_often, plural

# The usual fix for each cause.
FIXES = {
    "garbage-cycles": "Break the reference cycle, or call gc.collect() every few steps.",
    "retained-arrays": "Keep numbers, not arrays: convert with float() or .item() before storing.",
    "recompilation": "Compile the whole step once, and pad or bucket inputs so that shapes repeat.",
    "retracing": "Pass tensors, not Python numbers, and give the function an input signature or fixed shapes.",
    "framework-cache": "Make shapes repeat, or clear the framework's caches now and then.",
    "python-objects": "Find the container that grows, and limit its size.",
    "fragmentation": f"Avoid keeping small allocations between large ones, or try {allocator.AS_TYPED}.",
    "outside-malloc": "Look for a library that maps memory or has an allocator of its own.",
    "other-processes": "Look at the worker processes, and at what they share with the main one.",
    "retained-graph": "Call .item() or .detach() before you store the result, or compute it under no_grad().",
    "pinned-views": "Copy the slice before keeping it: .clone() or .copy().",
    "growing-graph": "Build every operation once, before the loop; graph.finalize() makes a later one an error.",
    "copy-on-write": "Store the data in a few large arrays, such as NumPy's or Arrow's, not as many Python objects.",
    "native-memory": "It may be a cache, so make input shapes repeat. If not, free it, or try another release.",
    "open-descriptors": "Close each file or socket. Copy a tensor from a DataLoader worker before keeping it.",
    "native-cycle": "Break the cycle: let the hook refer to its object weakly, or remove the hook after use.",
    "threads": "Close or shut down whatever starts them, or create it once, before the loop.",
    "shared-mappings": "Close each mapping or block of shared memory once it has been used.",
    "tmpfs-files": "Remove each file once it has been used, or write it to a disk. For SharedMemory, call unlink().",
    "filling-buffer": "None is needed if that fits. If not, make the buffer smaller; --explain names it.",
    "notebook-state": "Restart the kernel, or free what its earlier cells have left.",
    "too-large": "Make the model, batch or sequence smaller, or give it more memory.",
}
_NATIVE = "The memory that malloc has given out grows, but no Python object was seen to grow with it."
_OWN, _ALL = "your variables", "your variables or any library's"
_AGAINST = "{run.growth_after:size}, against {run.growth_before:size}."
_LITTLE = "reach is too little to explain it: the most is `{path}`, which gained {size:size} of {of:size}."

# By the kind of fact. After a colon stands the way to write the value: see _Formatter.
SENTENCES = {
    # What is kept
    "gains": "{holder} accounts for {share:share} of the growth.{entries:entries}",
    "gains-unsized": "{holder} keeps gaining objects whose size Python cannot see.{entries:entries}",
    "allocated-there": "Nothing else keeps them, and the lines that make them allocate as much as the memory grew.",
    "jumped": "{holder} gained {size:size} as memory rose by {of:size}, and little after that.",
    "graph": "That is autograd's graph, which gains {nodes:nodes}.",
    "views": "On average each array is a view of {shown:size} that keeps a buffer of {pinned:size} alive.",
    "chain": "It is the start of a chain, in which each object keeps the next through `.{link}`.",
    "also-growing": "Also growing: {paces:paces}.",
    "spread": "It is spread over {paces:paces}.",
    "mostly-field": "Of its size, {share:share} is `{field.path}`: {field.bytes:size}{field.shape:shape}.",
    "outlasts": "It is still there after `{variable}` has been made anew, so all such objects share it.",
    "guess": "No line was seen to add to it, though {site} may.",
    "rest-unknown": "The other {share:.0%} of the growth was not explained.",
    "retained": "Without it, {share:share} of that would be freed.",
    "shared": "Something else keeps most of the same objects, so emptying it alone may not free them.",
    "set-up": "No line was seen to add to it. In the source, it is created at {site}.",
    "operations": "Operations keep being added to the graph at {holder}.",
    "live-arrays": "The framework's live arrays grow by {size:rate}.",
    "small-objects": "Python holds {count:number} more small objects than at {since:position}.",
    "anchored": "There are {count:,} more of `{name}`, which keep {size:size} of the {of:size} that was measured.",
    "no-variable": "No variable was seen to reach them, so Python itself or an extension keeps them, as atexit keeps "
    "its callbacks.",
    "more-references": "Objects of type `{name}` have more references than referrers: native code keeps them, or has "
    "lost count of them.",
    "escapes": "While references were counted, {escape.count:,} objects, mostly `{escape.kind}`, gained one that was "
    "not given back.",
    "one-in-each": "{holder} gains as many entries, whose contents Python cannot see.",
    "anchored-arrays": "They keep about {count:rounded} more arrays, most often {shapes:examples}.",
    "through-autograd": "No variable reaches them, and they reach autograd's graph. That points to a cycle through "
    "C++, such as a hook makes, which Python's collector cannot see.",
    "nothing-else": "Nothing else that was seen grows by enough, so they are taken to keep the memory.",
    "more-inside": "That is only the part that Python can see: it has objects of extension types, which can keep "
    "much more in native code.",
    "has-limit": "It has {fill.entries:,} of at most {fill.capacity:,} entries.",
    "preallocated": "It was allocated up front, and {size:size} of it has not been written to yet.",
    "fills-mapping": "The growth is in a block that was allocated earlier, and is now being written to.",
    "shared-memory": "The process's shared memory grew by {size:size}.",
    "tmpfs": "It added {size:size} of files to a tmpfs, such as /dev/shm. They take memory until they are removed.",
    "more-mappings": "It gained at least {count:,} mappings of it.",
    "keeps-mappings": "{holder} gains {size:rate} of mmap objects.",
    "threads": "Threads are started and do not end.",
    "threads-keep-files": "Open files pile up with them.",
    "threads-from": "{count:,} of those that were running, of the class `{name}`, came from one place.",
    "descriptors": "Files, sockets or shared tensors are opened and not closed.",
    "keeps-descriptors": "{holder} alone keeps {count:,} of them open.",
    "shared-tensors": "They are tensors in shared memory, as a DataLoader's workers send them.",
    # Garbage, and the framework's caches
    "garbage-waits": "{size:size} is unreachable, and waits for Python's cycle collector.",
    "collected": "gc.collect() gave back {freed:size}.",
    "collected-late": "It is collected ever more rarely, so more of it piles up each time.",
    "may-be-late": "That was after the loop, so it may have been kept until then. --explain can tell.",
    "compilations-once": "That was a one-off: {count:compilations} at about {at:position}, and none since.",
    "traces-once": "That was a one-off: {count:traces} at about {at:position}, and none since.",
    "mostly-garbage": "Of that garbage, {share:share} is kept by `{main.kind}`, of which there are {main.count:,}.",
    "cycle": "The main cycle is {route}.",
    "compilations": "{function:function} is compiled again {pace:often}.",
    "traces": "{function:function} is traced again {pace:often}.",
    "cleared": "Clearing the framework's caches gave back {freed:size}.",
    "argument-changes": "Its argument `{name}` changes: {seen:examples}.",
    "made-anew": "Its arguments look the same, so the function itself may be created again each time.",
    "compiled-versions": "the compiled versions of {function}",
    # The allocator, native code and workers
    "free-space": "malloc's heap gained {size:size} of free space that it has not returned to the system.",
    "trimmed": "malloc_trim gave back {freed:size}.",
    "wedges": "{holder} grows by only {size:rate}, but each small block that it keeps can split the free space that "
    "a large temporary left.{entries:entries}",
    "wedges-are-graph": "Those blocks are autograd's graph.",
    "mapped": "New address space was mapped, while malloc's heap did not grow with it.",
    "pooled": "The growth is in the pool of an allocator such as mimalloc, whose memory in use cannot be read.",
    "also-kept": "Memory in use grew by {size:size} too. Whatever keeps that may be what splits the free space.",
    "native-wedges": "Native code keeps {size:size} more, in small blocks that split the free space around them.",
    "native": _NATIVE,
    "native-rest": "The memory that malloc has given out grows by more than any Python object was seen to.",
    "native-cache": f"{_NATIVE} It stops growing, as a cache does.",
    "inside-object": "A call on `{name}` ({type}) allocates as much as the memory grew. Objects of that type can keep "
    "memory where Python cannot see it.",
    "other-processes": "The main process's private memory accounts for under half of the growth.",
    "in-workers": "The growth is in worker processes, such as pid {pid}.",
    "copied": "The workers' own memory grows while their resident size does not: they copy pages that were shared.",
    "many-objects": "{holder} has about {count:rounded} Python objects in {size:size}. Reading one changes its "
    "reference count, which copies its page.",
    "second-run-offered": f"With --rerun, the command is run again to try {allocator.AS_TYPED}.",
    "second-run-unfinished": f"A second run, with {allocator.AS_TYPED}, did not finish. {{run.ending}}",
    "second-run-cured": f"With {allocator.AS_TYPED} a second run grew {_AGAINST}",
    "second-run-grew": f"With {allocator.AS_TYPED} a second run still grew {_AGAINST}",
    # A job that is too large
    "asked": "It asked for {size:size} more at {site}.",
    "ran-out": "It ran out at {site}.",
    "holds-most": "The line that holds most has {line.bytes:size} of {line:held}.",
    "allocated-at-peak": "At the peak, {size:size} had been allocated at {site}.",
    "unusual-step": "{peak:unusual}",
    "gpu-fragmented": "That is fragmentation: beside {allocated:size} of tensors, PyTorch had {unused:size} reserved "
    "in smaller pieces.",
    # A notebook's own traps
    "trap-outputs": "`Out` and `_` keep the results of {trap.count:cells}: {trap.bytes:size} that no variable reaches.",
    "trap-traceback": "The last traceback, of the {trap.name}{trap.cell:in-cell}, keeps its functions' variables: "
    "{trap.bytes:size} that nothing else reaches.",
    "trap-figures": "There are {trap.count:,} open figures, which pyplot keeps.",
    "trap-run-again": "Cell {trap.cell} was run again, {trap.count} times in all, and each run adds to `{trap.name}`: "
    "it has {trap.bytes:size}.",
    "are-figures": "Those are open figures.",
    # Why there is no holder, and what was ruled out
    "too-few-snapshots": "--explain needs two snapshots of the heap during the growth to find a holder, and got fewer. "
    "Run it for longer.",
    "may-be-holder": "{holder} gains objects whose size cannot be read, and may be the holder.",
    "seen-growing": "{holder} gained {size:size} between snapshots, and may be a holder. Run it for longer to tell.",
    "grows-at": "It grows at {site}.",
    "nothing-kept-own": f"Nothing that {_OWN} reach keeps growing.",
    "nothing-kept-all": f"Nothing that {_ALL} reach keeps growing.",
    "little-kept-own": f"What {_OWN} {_LITTLE}",
    "little-kept-all": f"What {_ALL} {_LITTLE}",
    "little-garbage": "Garbage in reference cycles is only {size:size}.",
    "no-compilations": "Nothing was compiled while it grew.",
    "no-traces": "No function was traced while it grew.",
    "not-warm-up": "It is not warm-up in the first steps: the growth went on after {steps:steps} of that, to the end.",
    "not-mapped-files": "It is not mapped files or the page cache, which these readings leave out.",
    "little-freed-by-gc": "It is not uncollected garbage: gc.collect() gave back {freed:size} of {of:size}.",
    "little-freed-by-caches": "It is not a cache that the framework can clear: clearing those gave back {freed:size} "
    "of {of:size}.",
    "in-use": "The memory is in use, so it is not fragmentation.",
    # Fixes that say more than the cause's usual one
    "levelled-off": "None is needed unless this level is too high; then keep less in it.",
    "clear-gradients": "After backward(create_graph=True), set each .grad to None, or use torch.autograd.grad instead.",
    "lost-references": "No container was seen to keep them, so an extension may be losing references. Try the newest "
    "release of the library that this line calls.",
    "lost-references-somewhere": "An extension may be losing references. Try the newest release of each library that "
    "these objects are given to.",
    "build-once": "Build the {name} once and reuse it, and not each time at {site}. If that cannot be done, call "
    "gc.collect() after each use.",
    "defragment": "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, and keep the shapes of batches the same.",
    "cap-inputs": "Find the input that made this step so large, and cap, split or skip such inputs.",
    "remedy": "{name:remedy}",
    "make-smaller": f"{FIXES['too-large']} --explain shows what the peak is made of.",
    "trap-outputs-fix": "End such a cell with `;`, or assign its result. `%xdel _5` frees the result of cell 5, and "
    "`%reset -f out` all but the last three.",
    "trap-traceback-fix": "Catch the error inside the cell, or free it with `import sys; sys.last_traceback.tb_next = "
    "None`, and then gc.collect().",
    "trap-figures-fix": "A notebook closes a figure only when its cell ends, if at all. Call plt.close(figure) once it "
    "is shown.",
    "trap-run-again-fix": "Create or empty `{trap.name}` in that same cell, so that each run starts afresh.",
    "one-off": "None is needed, as it happened once.",
    "pad-argument": "Pad or bucket `{name}`, so that its shape repeats.",
    "trace-argument": "Pass `{name}` as an array, and not as a Python value or a static argument.",
    "compile-once": "Define and compile the function once, outside the loop, and pass in what changes.",
    "keep-numbers": "Keep Python numbers (.item()), or copy into one array that is allocated before the loop.",
    "register-once": "Register it once, outside the loop, or unregister it when it is no longer needed.",
}
# What happens on the line, where that is not that a holder grows.
_ON_THE_LINE = {
    "garbage-cycles": "They are made",
    "copy-on-write": "It is built",
    "threads": "They are started",
    "native-cycle": "They are made",
    **dict.fromkeys(("recompilation", "retracing"), "That happens"),
    **dict.fromkeys(("native-memory", "outside-malloc", "framework-cache"), "It is allocated, and not freed,"),
}
# The other grounds go by the cause.
_BY_GROUND = {
    Ground.DRAINS: "A library's own thread adds to it faster than {site} takes from it.",
    Ground.FILLS: "That is put into its entries at {site}.",
    Ground.KEEPS: "That happens during the call at {site}.",
    Ground.KEEPER_ALLOCATES: "The library that keeps it allocates the memory during the call at {site}.",
    Ground.CREATES: "In the source, it is created at {site}.",
    Ground.CLOSES: "In the source, the cycle is closed at {site}.",
    Ground.SURROUNDS: "It all grows during the call at {site}.",
    Ground.ONLY_ALLOCATES: "No line was seen to add to it, but the memory is allocated at {site}.",
    Ground.TOUCHES: "The pool's new pages are first written to at {site}. That line may only make temporaries, if "
    "another line keeps the space that they leave.",
}
_CAVEATS = {
    Ground.IN_SOURCE: " (found in the source, not seen as it ran)",
    Ground.MENTIONS: " (or in another thread meanwhile)",
}
_NEARLY_ALL = 0.9  # sizes are estimates, so a closer figure would be noise
_OCCASIONAL = 0.5  # entries a step
_RAREST_ENTRIES = 0.005  # a step; a container that gains fewer grows inside its entries


def describe_diagnosis(
    conclusion: Conclusion, evidence: Evidence, places: Places, examples: Sequence[Example | None]
) -> Diagnosis:
    """`examples` has one for each finding."""
    words = _Formatter(evidence, places)
    described = zip(conclusion.findings, examples, strict=True)
    first, *others = [_fields_of(finding, example, evidence, words) for finding, example in described]
    first["evidence"] += map(words.sentence, conclusion.doubts)
    return Diagnosis(
        **first,
        ruled_out=list(map(words.sentence, conclusion.ruled_out)),
        traps=[f"{words.sentence(aside.fact)} {words.sentence(aside.fix)}" for aside in conclusion.asides],
        also=[Diagnosis(**fields) for fields in others],
    )


def _fields_of(finding: Finding, example: Example | None, evidence: Evidence, words: "_Formatter") -> dict[str, Any]:
    holder, blame, places = finding.kept_by, finding.blame, words.places
    sentences = list(map(words.sentence, finding.facts))
    if blame and blame.ground is not Ground.AT_PEAK:
        sentences.append(_describe_line(finding, blame, places))
    library = next((line for line in evidence.measurement.library_lines if blame and line.at == blame.library), None)
    code = evidence.code_at(blame.site) if blame else ""
    fix = words.sentence(finding.fix) if finding.fix else advise(finding, evidence.measurement, places, library, code)
    place = Place(places.notebook, finding.cell) if finding.cell else places.of(blame.site if blame else None)
    fields = {
        "cause": finding.cause.name or None,
        "bytes": round(finding.bytes) or None,
        "holder": words.sentence(finding.holder) if isinstance(finding.holder, Fact) else finding.holder,
        "holder_class": (holder and holder.owner) or None,
        "contents": list(finding.contents),
        "confirmed": finding.confirmed,
        "evidence": sentences,
        "example": example,
        "code": code or None,
        "fix": fix or FIXES.get(finding.cause.name),
    }
    for prefix, where in (
        ("", place),
        ("created_", places.of(finding.created)),
        ("allocated_", places.of(finding.allocated)),
    ):
        fields |= {prefix + name: value for name, value in where._asdict().items()}
    if library:
        fields |= {"library": library.package, "library_version": library.version, "library_code": library.code or None}
        fields |= {"library_file": library.at.file, "library_line": library.at.line}
    if finding.route and evidence.measurement.server:
        fields["route_evidence"] = describe_route(finding.route, evidence.measurement.server)
        if finding.route.route:
            fields |= {"route": finding.route.route.pattern, "route_bytes": round(finding.route.bytes_each)}
    return fields


def _describe_line(finding: Finding, blame: Blame, places: Places) -> str:
    site, caller = places.label(blame.site), blame.caller
    if blame.ground in _BY_GROUND:
        return _BY_GROUND[blame.ground].format(site=site)
    verb = _ON_THE_LINE.get(finding.cause.name, "It grows" if finding.holder else "They are made")
    if caller and caller != blame.site and not places.is_own_magic(caller, blame.site):
        site += f", called from {places.label(caller)}"
    return f"{verb} at {site}{_CAVEATS.get(blame.ground, '')}."


def _introduce(holder: Holder, places: Places) -> str:
    home = f"{holder.function}()" if holder.function else places.name_of(holder.file)
    if holder.path.startswith("<") or (not holder.function and holder.file not in holder.own_files):
        home = ""  # the path begins with a class's or a library's name
    return f"`{holder.path}`{f' in {home}' if home else ''}"


class _Formatter(string.Formatter):
    def __init__(self, evidence: Evidence, places: Places) -> None:
        self._axis, self._unit = evidence.axis, evidence.axis.noun
        self.places = places
        self._fact = Fact("")

    def sentence(self, fact: Fact) -> str:
        self._fact = fact
        return self.vformat(SENTENCES[fact.kind], (), fact.values)

    def format_field(self, value: Any, format_spec: str) -> Any:
        match format_spec:
            case "size":
                return format_size(value)
            case "rate":
                return f"{format_size(value)} a {self._unit}"
            case "number" | "rounded":
                return format_number(round(value) if format_spec == "number" else float(f"{value:.2g}"))
            case "share":
                return "about all" if value >= _NEARLY_ALL else f"{value:.0%}"
            case "often":
                return how_often(value, self._unit)
            case "entries":
                return self._entries(value)
            case "nodes":
                return self._gained(value, "node", "nodes")
            case "paces":
                return ", ".join(f"`{path}` ({self.format_field(pace, 'rate')})" for path, pace in value)
            case "position":
                return position(self._axis, value)
            case "compilations" | "traces" | "cells" | "steps":
                return plural(round(value), format_spec.removesuffix("s"))
            case "function":
                return value or "Code"
            case "examples":
                return ", ".join(value[:3])
            case "shape":
                return f", whose commonest array is {value}" if value else ""
            case "in-cell":
                return f" in cell {value}" if value else ""
            case "held":
                return peak.held(value)
            case "unusual":
                return peak.unlike_the_others(value)
            case "remedy":
                return peak.ADVICE[value]
        if isinstance(value, Site):
            return self.places.label(value)
        return _introduce(value, self.places) if isinstance(value, Holder) else format(value, format_spec)

    def _entries(self, pace: float) -> str:
        if pace < _RAREST_ENTRIES:
            return ""
        entry_kind = getattr(self._fact.values.get("holder"), "entry_kind", "")
        kind = f" ({entry_kind})" if entry_kind else ""
        sentence = f" It gains {self._gained(pace, f'entry{kind}', f'entries{kind}')}"
        # A leak at each evaluation, say, is easier to recognise by its own size than by its average over the steps.
        size = self._fact.values.get("size")
        if self._fact.kind == "gains" and pace <= _OCCASIONAL and isinstance(size, float):
            sentence += f", and {format_size(size / pace)} each time"
        return f"{sentence}."

    def _gained(self, pace: float, one: str, many: str) -> str:
        count = float(f"{pace:.2g}")
        return (
            f"{format_number(count)} {many} a {self._unit}"
            if count >= 1.5
            else f"1 {one} {how_often(min(1, pace), self._unit)}"
        )

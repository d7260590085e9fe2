"""The scripts that the search can start from, the most promising first."""

import ast
import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from leakrepro.experiments.altered.target import Target
from leakrepro.experiments.minimize.edits.excerpt import excerpts, functions_for, storing
from leakrepro.experiments.minimize.edits.loops import MOST_STEPS, PLENTY_OF_PASSES
from leakrepro.experiments.minimize.edits.slicing import with_holder_marked
from leakrepro.experiments.minimize.edits.stand_ins import StandIns
from leakrepro.experiments.minimize.first_run import SHORTEST_SECONDS
from leakrepro.experiments.minimize.lasting import LongRuns
from leakrepro.experiments.minimize.leak import Leak
from leakrepro.experiments.minimize.reducer import blamed_statement, with_leak_at
from leakrepro.experiments.minimize.script.bundle import Bundle, bundle
from leakrepro.experiments.minimize.trees.editing import count_lines, find_statement, mark_of, source_of
from leakrepro.experiments.minimize.trees.tidy import normalised, tidied
from leakrepro.experiments.minimize.trials.runner import Trials
from leakrepro.experiments.minimize.trials.survey import Survey, survey_in_place
from leakrepro.record.inspection import Site
from leakrepro.record.model import Record
from leakrepro.source.files import read_or_empty, try_parse
from leakrepro.source.index import FileIndex
from leakrepro.source.syntax import all_statements
from leakrepro.units import KIB, MIB

log = logging.getLogger(__name__)

# Each edit copies the whole tree, so with more lines than this the search itself would use up the time.
MOST_LINES_TO_JOIN = 2000


class Start(NamedTuple):
    tree: ast.Module
    leak: Leak
    record: Record  # of a fresh run of this script, or of the original if it does the same work
    note: str = ""


class Program:
    """The user's program, as its first run showed it."""

    def __init__(self, target: Target, original: Record) -> None:
        if target.script is None:
            target = target._replace(script=Path(original.workload.script or ""), source=original.workload.source)
        assert target.script
        self.target, self.original, self.script = target, original, target.script
        files = {own.name: Path(own.file) for own in original.own_modules}
        self.modules = {name: path for name, path in files.items() if path.suffix == ".py" and path != target.script}
        self.sources = {path: read_or_empty(str(path)) for path in self.modules.values()} | {self.script: target.source}
        self.lines = sum(map(count_lines, self.sources.values()))
        self.known_text = "\n".join([*self.sources.values(), *target.script_arguments])

    def unchanged(self) -> Start:
        """The program with its arguments written in. Its modules stay files of their own."""
        whole = bundle(self.target, {})
        return Start(self._marked(whole), Leak.of(self.original, []), self.original)

    def starts(self, trials: Trials, seconds_left: Callable[[], float]) -> Iterator[Start]:
        """`seconds_left` raises OutOfTime when there are none."""
        if self.lines <= MOST_LINES_TO_JOIN or not self.modules:
            # A module may be written for a newer Python than leakrepro's.
            yield self._joined({name: path for name, path in self.modules.items() if try_parse(self.sources[path])})
            if not self.modules:
                return
            log.info("The leak is not the same with your modules in the script.")
        if found := self._excerpt(trials, seconds_left):
            yield found
        if not self.target.is_entry_point:
            log.info("Your modules stay apart, and only %s is shrunk.", self.target.name)
            yield self._joined({})

    def _joined(self, modules: dict[str, Path]) -> Start:
        whole = bundle(self.target, modules)
        tree = with_holder_marked(normalised(self._marked(whole)), self.original.diagnosis.holder)
        return Start(tree, Leak.of(self.original, whole.modules), self.original)

    def _marked(self, whole: Bundle) -> ast.Module:
        diagnosis = self.original.diagnosis
        is_in_script = diagnosis.file == self.original.workload.script
        node = whole.places.get((str(self.script) if is_in_script else diagnosis.file or "", diagnosis.line or 0))
        return with_leak_at(whole.tree, find_statement(all_statements(whole.tree), node))

    def _excerpt(self, trials: Trials, seconds_left: Callable[[], float]) -> Start | None:
        diagnosis, site = self.original.diagnosis, _adding_site(self.original)
        path, line = (Path(site.file), site.line) if site else (Path(), 0)
        tree = try_parse(self.sources[path]) if path in self.modules.values() else None
        statement = tree and FileIndex(tree).statement_at(line)
        if not (tree and statement and diagnosis.holder and (functions := functions_for(tree, statement))):
            return None
        where = f"{path.name}:{line}"
        log.info("Running it again, to see what %s is given.", where)
        seconds = min(2 * self.original.seconds + 10, seconds_left())
        seen = survey_in_place(source_of(self.unchanged().tree), path, tree, functions, statement, trials, seconds)
        leak, stand_ins = Leak.of(self.original, []), StandIns(seen or Survey(), self.known_text)
        data = "given made-up data"
        is_possible = any(excerpts(tree, statement, stand_ins, diagnosis.holder, 1))
        if not is_possible and (simpler := storing(tree, statement, _block_like(self.original))):
            tree, statement = simpler
            data = "made to store a plain block of memory, since the real object could not be made up"
        for passes in (2 * PLENTY_OF_PASSES, MOST_STEPS):  # A small leak needs many.
            for small in map(tidied, excerpts(tree, statement, stand_ins, diagnosis.holder, passes)):
                source = source_of(small)
                record = trials.run_fresh(source, min(SHORTEST_SECONDS, seconds_left()))
                blamed = blamed_statement(small, source, record)
                log.debug("%s%s", source, (record.outcome, record.verdict.reason, record.diagnosis.holder))
                if blamed and mark_of(blamed) == "leak" and leak.is_in_excerpt(record):
                    if LongRuns(trials, leak, [], min(SHORTEST_SECONDS, seconds_left())).levels_off(small):
                        continue
                    note = (
                        f"It is the statement at {where}, cut out of your program and {data}. In your "
                        f"program, the holder is {diagnosis.holder}."
                    )
                    small = with_holder_marked(small, record.diagnosis.holder)
                    return Start(small, Leak.of(record, []), record, note)
        seconds_left()
        log.info("That statement does not show the leak by itself.")
        return None


def _block_like(record: Record) -> str:
    """An expression for about as much memory as one step kept, of a kind that gives the same cause."""
    size = int(float(f"{min(MIB, max(64 * KIB, record.verdict.bytes_per_step or 0)):.1g}"))
    return f"np.ones({size // 8})" if record.diagnosis.cause == "retained-arrays" else f"bytearray(b'x') * {size}"


def _adding_site(record: Record) -> Site | None:
    """The blamed line, or else the only one in the source that adds to the holder. The excerpt's run tests it."""
    diagnosis = record.diagnosis
    if diagnosis.file and diagnosis.line:
        return Site(file=diagnosis.file, line=diagnosis.line)
    holders = (
        holder for snapshot in (record.inspection.snapshots if record.inspection else []) for holder in snapshot.holders
    )
    sites = {
        (site.file, site.line): site
        for holder in holders
        if holder.path == diagnosis.holder
        for site in holder.changed_at
    }
    return next(iter(sites.values())) if len(sites) == 1 else None

"""A script as it is saved: its text, and the folder beside it with the files that it needs."""

import ast
from pathlib import Path
from typing import NamedTuple

from leakrepro.experiments.minimize.script.places import after_head, marked_paths
from leakrepro.experiments.minimize.trees.editing import Change, becomes, edited, free_name, parse_expression
from leakrepro.files import write_atomically
from leakrepro.probe.program.distributions import canonical
from leakrepro.record.model import Record
from leakrepro.record.project import ProjectFile
from leakrepro.report.project.contents import may_hold_secrets, metadata_files, read_files
from leakrepro.report.project.folder import files_folder_of, fill_folder
from leakrepro.report.project.layout import Layout
from leakrepro.source.scopes import names_in


class Needs(NamedTuple):
    files: list[Path]  # modules, configuration and data, as real paths
    folders: list[Path]  # those that it writes in or looks for
    looked_for: tuple[Path, ...] = ()  # files that it never opens, though it may test that they exist
    has_metadata: bool = False  # Its package's metadata goes with it, even if nothing shows that it asks for that.


class Parcel(NamedTuple):
    tree: ast.Module
    source: str
    files: list[ProjectFile]
    data: dict[str, Path]  # what it reads that is never saved: a copy could be shared, and a link written through
    folders: list[str]
    secrets: tuple[str, ...] = ()  # files of secrets that it reads, which are among the data until it is made public

    @property
    def entries(self) -> dict[str, bytes | None]:
        texts = {file.relative_path: file.text.encode() for file in self.files}
        folders = [*self.folders, *(str(Path(place).parent) for place in self.data)]
        return {**dict.fromkeys(folders), **texts}

    def without_secrets(self) -> "Parcel":
        """Nobody should be told to copy a secret into a folder that is made to be shared."""
        data = {place: path for place, path in self.data.items() if place not in self.secrets}
        return self._replace(files=[*self.files, *(ProjectFile(place, "") for place in self.secrets)], data=data)

    def save(self, out: Path) -> None:
        fill_folder(files_folder_of(out), self.entries)
        write_atomically(out, self.source.encode())

    def save_with_data(self, out: Path) -> None:
        """Only for a run in the sandbox, which keeps writes from the real files."""
        self.save(out)
        for place, path in self.data.items():
            (files_folder_of(out) / place).symlink_to(path)


def packed(tree: ast.Module, needs: Needs, original: Record, out: Path) -> Parcel:
    """The parcel has no text yet. A file that is only looked for is a copy, or else empty."""
    layout, marked = Layout(original), marked_paths(tree)
    files, others = read_files([*needs.files, *needs.looked_for], layout)
    strings = {canonical(str(node.value)) for node in ast.walk(tree) if isinstance(node, ast.Constant)}
    # A script can ask for its package's version, though it has none of that package's modules left.
    imports = needs.has_metadata or any(file.is_code for file in files.values())
    imports = imports or ("metadata" in ast.unparse(tree) and any(own.name in strings for own in original.own_packages))
    if not (files or others or needs.folders or marked or imports):
        return Parcel(tree, "", [], {}, [])
    layout.include([*others, *(path for _, path in marked.values())])
    folders = [layout.cwd, *needs.folders, *(path.parent if path.is_file() else path for _, path in marked.values())]
    copies = {path: ProjectFile(layout.place(path) or "", file.text, file.is_code) for path, file in files.items()}
    attached = [*copies.values(), *(metadata_files(original, layout, copies.values()) if imports else [])]
    attached += [ProjectFile(place, "") for path in others if path not in needs.files and (place := layout.place(path))]
    places = [place for place in dict.fromkeys(map(layout.place, folders)) if place]
    taken = [*places, *(file.relative_path for file in attached)]
    taken_or_above = {str(folder) for place in taken for folder in (Path(place), *Path(place).parents)}
    data = {place: path for path in others if (place := layout.place(path)) and place not in taken_or_above}
    data = {place: path for place, path in data.items() if data.keys().isdisjoint(map(str, Path(place).parents))}
    secrets = tuple(place for place, path in data.items() if path.is_file() and may_hold_secrets(path, layout))
    return Parcel(_with_files(tree, layout, files_folder_of(out).name, imports), "", attached, data, places, secrets)


def _with_files(tree: ast.Module, layout: Layout, folder: str, imports: bool) -> ast.Module:
    """Begin the script by going to its folder of files, and point its marked paths there."""
    name = free_name("FILES", names_in(tree))

    def inside(place: str | None) -> str:
        return name if place in (".", None) else f"os.path.join({name}, {place!r})"

    edit: dict[int, Change] = {}
    for node, (before, path) in marked_paths(tree).items():
        edit[node] = becomes(parse_expression((f"{before!r} + " if before else "") + inside(layout.place(path))))
    lines = [
        "import os, sys" if imports else "import os",
        f"{name} = os.path.join(os.path.dirname(os.path.abspath(__file__)), {folder!r})",
        f"os.chdir({inside(layout.relative_cwd)})",
    ]
    if imports:
        lines.append(f"sys.path[:0] = [{', '.join(map(inside, layout.relative_import_folders))}]")
    return after_head(edited(tree, edit), ast.parse("\n".join(lines)).body)

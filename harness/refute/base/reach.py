"""Find, from its source alone, the modules that a plan's code imports and the files that it names."""

import ast
import importlib
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import refute
from refute.base.hashing import file_digest
from refute.base.records import Record, Sha256

# Libraries open these from native code, where a run cannot watch, so every file that a pattern could mean counts.
OPENED_NATIVELY = (".safetensors", ".onnx", ".model", ".gguf", ".h5", "tokenizer.json")
WRITERS = {"write_text", "write_bytes", "touch", "save", "savefig", "savetxt", "to_csv", "FileHandler"}
NOT_OWN = ("site-packages", "dist-packages", ".egg-info", ".dist-info")


class Reach(Record):
    """Of one file of code. Paths start from the project."""

    # The file of each module that it imports, directly or not.
    modules: dict[str, str] = {}
    # Other files that any of them names. They are hashed and never copied, as they may be large or private.
    reads: dict[str, Sha256] = {}


def module_name(file: str) -> str:
    return file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def is_own(path: Path, folder: Path) -> bool:
    """Whether it is in the folder, and not in an environment, a hidden cache or refute itself."""
    if not path.is_relative_to(folder):
        return False
    if any(part.startswith(".") or part.endswith(NOT_OWN) for part in path.relative_to(folder).parts[:-1]):
        return False
    libraries = (Path(one).resolve() for one in (sys.prefix, sys.base_prefix, *refute.__path__))
    return not any(path.is_relative_to(one) and not folder.is_relative_to(one) for one in libraries)


def find_reach(root: Path, file: str) -> Reach:
    importlib.invalidate_caches()
    root = root.resolve()
    modules: dict[str, str] = {}
    reads: set[Path] = set()
    # Where the code may have put its modules on sys.path.
    bases = [root, root / "src", (root / file).parent]
    pending = [(module_name(file), root / file)]
    for name, path in pending:
        tree = _parse(path.read_bytes())
        spelt = list(_spelt_paths(tree))
        reads.update(_files_named(spelt, root, path.parent))
        bases += [one for text in spelt for at in (root, path.parent) if os.path.isdir(one := _join(at, text))]  # noqa: PTH112
        package = name if path.name == "__init__.py" else name.rpartition(".")[0]
        own_base = path.parents[len(package.split("."))] if package else path.parent
        for imported, is_relative in _imports(tree, package):
            found = _module_file(imported, [own_base] if is_relative else _homes(imported, root / file, root, bases))
            if found and is_own(found, root) and imported not in modules:
                modules[imported] = found.relative_to(root).as_posix()
                pending.append((imported, found))
    reads -= {path for _, path in pending}
    return Reach(modules=dict(sorted(modules.items())), reads=_digests(reads, root))


def named_in(folder: Path, sources: Iterable[bytes]) -> list[str]:
    """The files of a class's own folder that this code names, or all of them if that folder is a saved model."""
    spelt, folder = [text for source in sources for text in _spelt_paths(_parse(source))], folder.resolve()
    found = {*_files_named(spelt, folder, folder), *_saved_model(folder)}
    return sorted(path.relative_to(folder).as_posix() for path in found)


def _digests(paths: Iterable[Path], root: Path) -> dict[str, str]:
    return {path.relative_to(root).as_posix(): file_digest(path) for path in sorted(paths)}


def _parse(source: bytes) -> ast.AST:
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError):
        # Loading it gives the message.
        return ast.parse("")


def _called(node: ast.Call) -> str:
    return str(getattr(node.func, "attr", getattr(node.func, "id", "")))


def _imports(tree: ast.AST, package: str) -> Iterator[tuple[str, bool]]:
    """Each name that may be a module, after its parents, and whether it was relative. Late imports count."""
    for node in ast.walk(tree):
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            start = "." * node.level + f"{node.module}." * bool(node.module)
            names = [start + alias.name for alias in node.names]
        elif isinstance(node, ast.Call) and _called(node) in ("import_module", "__import__"):
            # The name may have been put in a variable first.
            names = [
                one.value for one in ast.walk(tree) if isinstance(one, ast.Constant) and isinstance(one.value, str)
            ]
        for name in names:
            parts, above = name.lstrip(".").split("."), [*filter(None, package.split("."))]
            if level := len(name) - len(name.lstrip(".")):
                parts = [*above[: len(above) - level + 1], *parts]
            yield from ((".".join(parts[:end]), level > 0) for end in range(1, len(parts) + 1))


def _homes(name: str, entry: Path, root: Path, bases: list[Path]) -> list[Path]:
    """The folders in which to look for a module: none for a library's."""
    top = name.partition(".")[0]
    if not top.isidentifier() or top in sys.stdlib_module_names:
        return []
    if _module_file(top, [root]) not in (None, entry):
        return [root]
    specs = (finder.find_spec(top, None) for finder in sys.meta_path)
    if not (spec := next(filter(None, specs), None)):
        return bases
    homes = [Path(folder).parent.resolve() for folder in spec.submodule_search_locations or [str(spec.origin)]]
    return homes if spec.origin else homes + bases


def _module_file(name: str, bases: list[Path]) -> Path | None:
    stem = name.replace(".", "/")
    paths = (base / file for base in bases for file in (f"{stem}/__init__.py", f"{stem}.py"))
    return next(filter(os.path.isfile, paths), None)


def _spelt_paths(tree: ast.AST) -> Iterator[str]:
    """Whatever could be a path, but for those that the code writes to, such as a log."""
    writes = [node for node in ast.walk(tree) if isinstance(node, ast.Call) and _is_write(node)]
    written = {ast.unparse(one) for node in writes for one in [getattr(node.func, "value", node.func), *node.args]}
    pending = [tree]
    for node in pending:
        names_written = isinstance(node, ast.Assign) and _spelt(node.value) and ast.unparse(node.targets[0]) in written
        if not (names_written or node in writes):
            yield from filter(None, [_spelt(node)])
            pending += ast.iter_child_nodes(node)


def _is_write(call: ast.Call) -> bool:
    modes = {_spelt(one).rstrip("bt") for one in [*call.args, *(keyword.value for keyword in call.keywords)]}
    return _called(call) in WRITERS or (_called(call) == "open" and bool(modes & {"w", "a", "x"}))


def _spelt(node: ast.AST) -> str:
    """The part of a path that an expression spells out."""
    parts: list[ast.expr] = []
    if isinstance(node, ast.Constant):
        return node.value if isinstance(node.value, str) else ""
    if isinstance(node, ast.JoinedStr):
        pattern = "".join(_spelt(part) or "*" for part in node.values)
        return pattern if pattern.endswith(OPENED_NATIVELY) else ""
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div):
        parts = [node.left, node.right]
    elif isinstance(node, ast.Call) and _called(node) in ("Path", "join", "joinpath", "glob"):
        parts = [getattr(node.func, "value", node.func), *node.args]
    return "/".join(filter(None, map(_spelt, parts)))


def _join(base: Path, text: str) -> Path:
    return Path(os.path.normpath(base / text))


def _files_named(spelt: Iterable[str], root: Path, beside: Path) -> Iterator[Path]:
    for text in spelt:
        # The start of a path is often put before it as text, as in f"{folder}/words.txt".
        for base, name in {(base, name) for base in (root, beside) for name in (text, text.lstrip("*/"))}:
            # Most strings are no path, and many could not be one.
            with suppress(OSError, ValueError, NotImplementedError):
                is_pattern = "*" in name and Path(name).suffix[1:].isalnum()
                for path in (_join(one, "") for one in (base.glob(name) if is_pattern else [base / name])):
                    files = _saved_model(path) if path.is_dir() and is_own(path, root) else [path] * path.is_file()
                    yield from (file for file in files if is_own(file, root))


def _saved_model(folder: Path) -> list[Path]:
    """from_pretrained is given the folder, and finds the files itself."""
    marks = (folder / name for name in ("config.json", "model_index.json", "tokenizer_config.json"))
    if not any(mark.is_file() for mark in marks) or (folder / "prereg").exists():
        return []
    return [path for path in folder.rglob("[!.]*") if path.is_file() and is_own(path, folder) and path.suffix != ".pyc"]

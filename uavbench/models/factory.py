"""From a model's spec to a `Detector`. Built-in and users' factories are called alike."""

import importlib
import importlib.util
import inspect
import pkgutil
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, Self

from uavbench.config.catalog import FAMILIES, adapter_args, missing_extra, own_box_loss, revision_marks
from uavbench.config.pretrained import hub_checkpoint
from uavbench.config.schema import ModelSpec
from uavbench.detector import Detector
from uavbench.errors import InputError, explaining
from uavbench.models.pretrained import obtain, receipt_of
from uavbench.models.side_files import SideFiles
from uavbench.models.user_imports import UserImports
from uavbench.util.files import DIGEST_LENGTH, content_digest, file_digest, relative_name, value_digest


class Factory:
    """Inside its `with` block, a user's code is importable and the files that it imports or reads are noted.

    Leaving puts those modules away, and entering again brings them back. So several models can take turns,
    each inside its own block, even if their helper modules have equal names.
    """

    def __init__(self, spec: ModelSpec, folder: Path = Path()) -> None:
        self.spec, self.folder = spec, folder.resolve()
        self._is_built_in = spec.family in FAMILIES
        self._sources: dict[str, str] = {}
        self._own_loss = own_box_loss(spec)
        self._runs_users_code = bool(self._own_loss) or not self._is_built_in
        location = (self._own_loss or spec.family).rpartition(":")[0]
        self._imports = UserImports(None if location.endswith(".py") else location.partition(".")[0])
        named = [Path(value) for value in spec.args.values() if isinstance(value, str)]
        self._side_files = SideFiles(self._imports, [self.folder, *filter(Path.is_absolute, named)])
        self._created = time.time_ns()
        self._open_blocks = 0

    def __enter__(self) -> Self:
        if self._runs_users_code and not self._open_blocks:
            self._imports.activate()
            self._side_files.start()
        self._open_blocks += 1
        return self

    def __exit__(self, *_: object) -> None:
        self._open_blocks -= 1
        if self._runs_users_code and not self._open_blocks:
            self._side_files.stop()
            self._imports.put_away()

    def build(self, num_classes: int | None) -> Detector:
        """`num_classes` may be None only for a checkpoint, which then keeps its own."""
        args: dict[str, Any] = self.spec.args | self._located_source()
        if self._is_built_in:
            function = pkgutil.resolve_name(FAMILIES[self.spec.family].factory)
        else:
            function = self._user_function(self.spec.family)
        if self._own_loss:
            args |= {"box_loss": self._user_function(self._own_loss)}
        try:
            inspect.signature(function).bind(num_classes=num_classes, **args)
        except TypeError as error:
            raise InputError(
                f"{self.spec.family}: cannot be called with num_classes and these args: {error}"
            ) from error
        with explaining("the model cannot be built"):
            model = function(num_classes=num_classes, **args)
        if not isinstance(model, Detector):
            raise InputError(
                f"{self.spec.family}: returned {type(model).__name__}, not a uavbench.detector.Detector"
            )
        if not self._is_built_in:  # it may be a built-in network with a block swapped
            self._sources |= revision_marks(
                kind.__module__ for part in model.modules() for kind in type(part).__mro__
            )
        self.sources()
        return model

    def sources(self, recorded: Mapping[str, str] | None = None) -> dict[str, str]:
        """Digests of the user's files loaded so far, each as it was when first seen, here or in `recorded`.

        A file that the model writes is its output, even if it has read that file too.
        """
        written = {relative_name(path, self.folder) for path in set(self._side_files.written)}
        loaded = dict.fromkeys(self._imports.files(), self._created) | self._side_files.read
        for path, loaded_at in loaded.items():
            name = relative_name(path, self.folder)
            if name not in self._sources and name not in written:
                self._sources[name] = _digest_as_loaded(path, loaded_at)
        known = self._sources | dict(recorded or {})
        return {name: known[name] for name in sorted(known.keys() - written)}

    def _located_source(self) -> dict[str, str]:
        """An adapter's `source` as a full path, unless it is a stock name. Notes its digests."""
        if message := missing_extra(self.spec):
            raise InputError(message)
        args = adapter_args(self.spec)
        if args is None:
            return {}
        if name := hub_checkpoint(self.spec, self.folder):
            stored = obtain(name)
            if receipt := receipt_of(name):
                self._sources[name] = receipt.sha256[:DIGEST_LENGTH]
            return {"source": str(stored)}
        path = self.folder / Path(args.source).expanduser()
        is_name = not (args.is_checkpoint or args.source.endswith((".json", ".yaml", ".yml")))
        if not path.exists() and args.must_be_file:
            raise InputError(f"{path}: no such file or folder")
        if is_name or not path.exists():
            return {}
        files = [path]
        if path.is_dir():
            files = [file for file in path.iterdir() if file.suffix in (".json", ".safetensors", ".bin")]
        for file in files:
            self._sources.setdefault(relative_name(file, self.folder), file_digest(file))
        return {"source": str(path)}

    def _user_function(self, full_name: str) -> Callable[..., object]:
        importlib.invalidate_caches()
        location, _, name = full_name.rpartition(":")
        with explaining(f"{full_name}: cannot be imported"):
            try:
                if location.endswith(".py"):
                    module = _import_file(self.folder / Path(location).expanduser())
                else:
                    sys.path.insert(0, str(self.folder))
                    module = importlib.import_module(location)
            except ModuleNotFoundError as error:
                raise InputError(f"{full_name}: {error}; install it or mend the import") from error
            except SyntaxError as error:
                raise InputError(f"{error.filename}:{error.lineno}: {error.msg}") from error
        if not callable(getattr(module, name, None)):
            raise InputError(f"{location}: has no function '{name}'")
        return getattr(module, name)


def _digest_as_loaded(path: Path, loaded_at: int) -> str:
    """A file may be edited between its use and our look at it. Then no digest is known to be right."""
    digest = content_digest(path)
    if digest is None or loaded_at < path.stat().st_ctime_ns <= time.time_ns():
        return "edited while in use"
    return digest


def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    sys.path.insert(0, str(path.parent))  # as for a script, its neighbours can be imported
    name = f"uavbench_user_{value_digest(str(path))}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None
        assert spec.loader is not None
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


def build_model(spec: ModelSpec, num_classes: int) -> Detector:
    """Build a model once, without keeping note of its files."""
    with Factory(spec) as factory:
        return factory.build(num_classes)

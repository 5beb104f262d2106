"""A model's files, which are read as data: no code of theirs runs, and no kernel is fetched."""

import contextlib
import json
import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import planer_torch
from planer_core import InputError, Net, UnsupportedError
from planer_core.tools import require

# The values of `--arg` that say where the files are. The others change the config.
_LOCATION = ("revision", "subfolder", "token", "cache_dir", "local_files_only")


class Repository:
    """The hub's repository or the folder `name`, with the options of `planer convert`."""

    def __init__(self, name: str, options: Mapping[str, Any], note: Callable[[str], None]) -> None:
        if options["checkpoint"]:
            raise InputError("hf: takes no --checkpoint: name the folder of save_pretrained")
        os.environ["USE_HUB_KERNELS"] = "NO"
        self.transformers = require("transformers", f"converting hf:{name}")
        # Its warnings advise on arguments that are ours, and missing weights are refused below.
        self.transformers.logging.set_verbosity_error()
        if options["quiet"] or not sys.stderr.isatty():
            self.transformers.logging.disable_progress_bar()
        self.name, self.options, self.note = os.path.expanduser(name), options, note
        changes = dict(options["arguments"])
        self._location = {key: changes.pop(key) for key in _LOCATION if key in changes}
        self.config, unknown = self.load("AutoConfig", return_unused_kwargs=True, **changes)
        if unknown := sorted(unknown.keys() & changes.keys()):
            raise InputError(f"the config of {name} has no {', '.join(unknown)}")
        if getattr(self.config, "quantization_config", None):
            raise UnsupportedError(f"{name} is quantised: convert its original, with --int8")
        # A config may name a kernel on the hub for either.
        self.config._attn_implementation = self.config._experts_implementation = None

    def load(self, auto_class: str, **keywords: Any) -> Any:
        """What `from_pretrained` of this class gives, such as `AutoTokenizer`."""
        loader = getattr(self.transformers, auto_class).from_pretrained
        with self._reading():
            return loader(self.name, trust_remote_code=False, **self._location, **keywords)

    def model(self, auto_class: str, unused: tuple[str, ...] = (), **keywords: Any) -> Any:
        """The model in float32. Only weights whose names start with `unused` may be missing."""
        keywords |= {"config": self.config, "dtype": "float32", "output_loading_info": True}
        model, loaded = self.load(auto_class, **keywords)
        if missing := sorted(key for key in loaded["missing_keys"] if not key.startswith(unused)):
            raise InputError(f"{self.name} lacks {len(missing)} weights, such as {missing[0]}")
        return model.eval()

    def file(self, name: str) -> Path | None:
        """One of its files, if it has it."""
        find = self.transformers.utils.cached_file
        with self._reading():
            path = find(
                self.name, name, _raise_exceptions_for_missing_entries=False, **self._location
            )
        return path and Path(path)

    def json(self, name: str) -> Any:
        """The content of one of its JSON files, or None."""
        path = self.file(name)
        return path and json.loads(path.read_bytes())

    def fits(self, head: str) -> bool:
        """Whether the weights are those of a class that transformers lists for `head`.

        `head` is the middle of the list's name, such as `IMAGE_CLASSIFICATION` or `CAUSAL_LM`.
        """
        listed = getattr(
            self.transformers.models.auto.modeling_auto, f"MODEL_FOR_{head}_MAPPING_NAMES"
        )
        names = listed.get(self.config.model_type, ())
        names = {names} if isinstance(names, str) else set(names)
        return not names.isdisjoint(self.config.architectures or ())

    def labels(self) -> list[str]:
        return [self.config.id2label.get(n, str(n)) for n in range(self.config.num_labels)]

    def convert(self, module: Any, examples: Any, **keywords: Any) -> Net:
        """The net of a module, by `torch2planer` and the user's front end."""
        keywords.setdefault("frontend", self.options["frontend"] or "auto")
        with tempfile.TemporaryDirectory() as folder:  # given a path, it verifies what a file holds
            return planer_torch.torch2planer(module, Path(folder, "net"), examples, **keywords)

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:
            if "trust_remote_code" in str(error):
                raise UnsupportedError(
                    f"{self.name} needs code of its own, which Planer does not run: "
                    "build it in a callable, and convert that"
                ) from error
            raise InputError(f"cannot load hf:{self.name}: {error}") from error

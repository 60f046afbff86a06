"""The saved model: model.json and weights.safetensors. Nothing in it is executed."""

import hashlib
import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from megabase import __version__
from megabase.core.errors import InputError, import_library, require
from megabase.core.files import whole
from megabase.predict.preparation import Arrays, section
from megabase.predict.study import Schema

FORMAT, FORMAT_VERSION = "megabase predict model", 1
DESCRIPTION, WEIGHTS = "model.json", "weights.safetensors"


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Fitted models with their preprocessing, as `apply` takes them."""

    task: str
    outputs: list[str]
    schema: Schema
    logged: list[str]
    fitted: dict[str, Arrays]
    """By the model's name; the first is the default."""

    def __repr__(self) -> str:
        return f"Model({self.task} by {', '.join(self.fitted)})"

    def digest(self) -> str:
        digest = hashlib.sha256(json.dumps([self.outputs, asdict(self.schema)]).encode())
        for array in self._flat().values():
            digest.update(array.tobytes())
        return digest.hexdigest()

    def _flat(self) -> Arrays:
        return {
            f"{model}/{name}": np.ascontiguousarray(array)
            for model, arrays in self.fitted.items()
            for name, array in arrays.items()
        }

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the model into a new folder."""
        require(not Path(folder).exists(), f"{folder} exists. Save the model to a new folder.")
        weights = import_library("safetensors.numpy", "Saving a model", "safetensors")
        content = weights.save(self._flat())
        description = {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            "megabase": __version__,
            "weights_sha256": hashlib.sha256(content).hexdigest(),
            "task": self.task,
            "outputs": self.outputs,
            "models": list(self.fitted),
            "logged": self.logged,
            "schema": asdict(self.schema),
        }
        with whole(Path(folder)) as partial:
            partial.mkdir()
            (partial / WEIGHTS).write_bytes(content)
            (partial / DESCRIPTION).write_text(json.dumps(description, indent=1), encoding="utf-8")

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> "Model":
        """Read a model's folder, or the result folder that holds it."""
        path = model_folder(folder)
        weights = import_library("safetensors.numpy", "Reading a model", "safetensors")
        try:
            described = json.loads((path / DESCRIPTION).read_text(encoding="utf-8"))
            require(described["format"] == FORMAT, f"{path} is not a model of predict train.")
            require(
                described["format_version"] <= FORMAT_VERSION,
                f"{path} has format {described['format_version']}, and this megabase reads up to "
                f"{FORMAT_VERSION}. Upgrade megabase.",
            )
            content = (path / WEIGHTS).read_bytes()
            require(
                hashlib.sha256(content).hexdigest() == described["weights_sha256"],
                f"{path / WEIGHTS} is damaged or belongs to another model. Copy the folder again.",
            )
            arrays = weights.load(content)
            fitted = {name: section(arrays, f"{name}/") for name in described["models"]}
            schema = Schema(**described["schema"])
            return cls(described["task"], described["outputs"], schema, described["logged"], fitted)
        except (KeyError, TypeError, json.JSONDecodeError, UnicodeDecodeError) as error:
            raise InputError(
                f"{path / DESCRIPTION} is damaged ({error!r}). Copy the folder again."
            ) from error


def model_folder(folder: str | os.PathLike[str]) -> Path:
    for path in (Path(folder), Path(folder) / "model"):
        if (path / DESCRIPTION).is_file() and (path / WEIGHTS).is_file():
            return path
    raise InputError(
        f"{folder} holds no {DESCRIPTION} with {WEIGHTS}. Give the folder that predict train wrote."
    )

"""The examples' pretrained models: from the Hugging Face hub, or from a folder with its files."""

import logging
from pathlib import Path

import numpy as np

WEIGHTS = "model.safetensors"


def failure(what: str, why: object, model: str) -> SystemExit:
    """An exit with one line: what went wrong, and how to do without the hub."""
    reason = (str(why).strip().splitlines() or [type(why).__name__])[0].rstrip(".")
    advice = f"give a folder that holds the files of {model} with --model FOLDER"
    return SystemExit(f"error: cannot {what}: {reason[:200]}; {advice}")


def fetch(model: str, filename: str, folder: str | None) -> Path:
    """One of a model's files: the one in `folder` if that is given, or else the hub's, cached."""
    if folder is not None:
        path = Path(folder).expanduser() / filename
        if not path.is_file():
            raise failure(f"read {path}", "there is no such file", model)
        return path
    try:
        from huggingface_hub import hf_hub_download

        logging.getLogger("huggingface_hub").setLevel(logging.ERROR)  # it reports each retry
        return Path(hf_hub_download(model, filename))
    except Exception as error:  # which ones it raises depends on its HTTP library
        raise failure(f"fetch {filename} of {model}", error, model) from None


def weights(model: str, folder: str | None) -> dict[str, np.ndarray]:
    """A model's tensors, by name."""
    path = fetch(model, WEIGHTS, folder)
    try:
        from safetensors.numpy import load_file

        return load_file(path)
    except Exception as error:
        raise failure(f"read {path}", error, model) from None

"""Saving and loading a value as a directory of JSON and safetensors, without pickle.

`value.json` holds the format version, the structure and the checksums of the other files. Loading
constructs only the classes in `registry.STORED_TYPES`.
"""

import hashlib
import json
import shutil
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from omicweave.core.errors import UserError
from omicweave.core.storage.codec import Decoder, Encoder
from omicweave.core.storage.fields import FieldError
from omicweave.core.storage.registry import UnknownTypeError

FORMAT = "omicweave"
FORMAT_VERSION = 3
STRUCTURE_FILE = "value.json"
ARRAYS_FILE = "arrays.safetensors"
_CORRUPTION_ERRORS = (ValueError, LookupError, TypeError, AttributeError, SafetensorError)


def save(value: Any, directory: str | Path) -> None:
    """Write any storable value to a directory, without disclosure control.

    Equal values give byte-identical files.

    Parameters
    ----------
    value : object
        An estimator, a cohort or a result; arrays and data frames; or containers of these.
    directory : str or Path
        The output directory, which is created if necessary.

    Raises
    ------
    OSError
        If the files cannot be written.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     save({"auc": 0.8}, directory)
    ...     load(directory)
    {'auc': 0.8}
    """
    directory = Path(directory)
    encoder = Encoder()
    structure = encoder.encode(value)
    directory.mkdir(parents=True, exist_ok=True)
    for filename, source in encoder.bed_files.items():
        shutil.copyfile(source, directory / filename)
    try:
        save_file(encoder.arrays, directory / ARRAYS_FILE)
    except SafetensorError as error:  # how safetensors reports a full disk
        raise OSError(str(error)) from error
    filenames = [ARRAYS_FILE, *encoder.bed_files]
    document = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "sha256": {name: compute_file_hash(directory / name) for name in filenames},
        "shared": encoder.shared_nodes,
        "value": structure,
    }
    (directory / STRUCTURE_FILE).write_text(json.dumps(document), "utf-8")
    # safetensors ignores the umask.
    shutil.copymode(directory / STRUCTURE_FILE, directory / ARRAYS_FILE)


def load(directory: str | Path) -> Any:
    """Read the value that `save` wrote, in this or any earlier format version.

    Parameters
    ----------
    directory : str or Path
        The directory that was passed to `save`.

    Returns
    -------
    value : object
        The saved value.

    Raises
    ------
    UserError
        If a file is missing or corrupt, or was written by a later release.
    """
    directory = Path(directory)
    structure_path, arrays_path = directory / STRUCTURE_FILE, directory / ARRAYS_FILE
    hint = "Copy the whole directory again, or re-run the pipeline that wrote it."
    try:
        document = json.loads(structure_path.read_bytes())
        if document["format"] != FORMAT:
            raise ValueError(document["format"])
        if document["format_version"] > FORMAT_VERSION:
            raise UserError(
                f"{directory}: written in format version {document['format_version']}, and this "
                f"release reads up to {FORMAT_VERSION}. Upgrade omicweave."
            )
        if compute_file_hash(arrays_path) != document["sha256"][ARRAYS_FILE]:
            raise UserError(f"{arrays_path}: truncated or from another save. {hint}")
        decoder = Decoder(directory, load_file(arrays_path), document["shared"])
        return decoder.decode(document["value"])
    except UserError:
        raise
    except UnknownTypeError as error:
        raise UserError(f"{structure_path}: {error}. Upgrade omicweave.") from error
    except FieldError as error:
        raise UserError(f"{structure_path}: {error}. {hint}") from error
    except OSError as error:
        raise UserError(f"{error.filename}: {error.strerror}. {hint}") from error
    except _CORRUPTION_ERRORS as error:
        raise UserError(
            f"{structure_path}: truncated, or not written by omicweave. {hint}"
        ) from error


def compute_file_hash(path: Path) -> str:
    """Compute the hexadecimal SHA-256 digest of the file at `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()

"""The formats that are not read: what each is, and the step that converts it."""

from pathlib import Path

from acclimate._data.pixels.unread import unread_format
from acclimate._data.wording import spoken
from acclimate._errors import UsageError

# For a file that is given as a table or a data set, by its extensions: what it is, and the step that converts it.
_ADVICE = {
    ".zip .tar .gz .tgz .bz2 .xz .7z .rar": "an archive. Unpack it, and give the folder or the table inside",
    ".xlsx .xlsm .xlsb .xls .ods .numbers": 'a workbook. Save the sheet as "CSV UTF-8"',
    ".arrow": (
        "an Arrow file, as Hugging Face's `datasets` saves them. Convert it with "
        'datasets.Dataset.from_file(FILE).to_parquet("data.parquet")'
    ),
    ".feather": 'a Feather table. Convert it with pandas.read_feather(FILE).to_parquet("data.parquet")',
    ".db .sqlite .sqlite3 .ddb": (
        'a database. Export its table with sqlite3 -header -csv FILE "SELECT * FROM TABLE_NAME" > labels.csv'
    ),
    ".rds .rdata .rda": 'a file of R\'s. Save the table with write.csv(table, "labels.csv", row.names = FALSE)',
    ".yaml .yml .toml": "a file of settings, not a table. Give the folder or the CSV table that holds the data",
    ".h5 .hdf5": "an HDF5 file. Save its arrays with np.savez(path, images=..., labels=...)",
    ".mat": "a MATLAB file. Save its arrays with np.savez(path, images=..., labels=...)",
    ".pkl .pickle .pt": "a pickle. Save its arrays with np.savez(path, images=..., labels=...)",
    ".tfrecord .tfrecords .tfrec": "a TFRecord file. Save its arrays with np.savez(path, images=..., labels=...)",
}


def refuse_unread_format(path: Path, preface: str = "") -> None:
    """Refuse a file, given as a table or a data set, whose format is not read. `preface` opens the message."""
    for suffixes, advice in _ADVICE.items():
        if path.suffix.lower() in suffixes.split():
            raise UsageError(f"{preface}{path} is {advice}.")
    if pictures := unread_format(path.name):
        raise UsageError(f"{preface}{path}: {pictures.refusal}.")


def refuse_unread_files(folder: Path) -> None:
    """For a folder with no images: name a file near its top that may hold them."""
    for file in sorted([*folder.glob("[!.]*"), *folder.glob("[!.]*/[!.]*")]):
        refuse_unread_format(file, f"{spoken(folder)} holds no images. ")

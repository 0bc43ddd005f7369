"""Refusing a reading option that applies to none of a command's inputs, since ignoring it would mislead."""

from collections.abc import Collection

from acclimate._data.reading import ReadingRules
from acclimate._errors import UsageError

PIXEL_OPTIONS = ("pixel_range", "bands", "page")
LABEL_OPTIONS = ("label_column", "first_label")
_CAUSES = {
    "split": "no input has splits to choose from. A table needs a column `split`. Of folders, give the split's own",
    "path_column": "no input is a table with that column. If a folder holds the table, give the table itself",
    "label_column": "no input is a table with that column. If a folder holds the table, give the table itself",
    "image_folder": "no input is a table that names its images",
    "first_label": "the labels are not numbers",
    "pixel_range": "it is for images that are not 8-bit, and there are none",
    "bands": "it is for TIFF files, deep images and arrays with several bands, and there are none",
    "page": "it is for TIFF and DICOM stacks, and there are none",
}
OPTIONS = tuple(_CAUSES)
# These say no more than what is done without them.
_PLAIN_VALUES: dict[str, list[object]] = {
    "pixel_range": [(0, 255)],
    "bands": [(1, 2, 3)],
    "page": [1, "max"],
    "first_label": [0],
}


def refuse_unmatched(rules: ReadingRules, has_labels: bool, options: Collection[str] = OPTIONS) -> None:
    """Refuse a reading option that applied to none of a command's inputs, since ignoring it would mislead.

    Call it when all the inputs are open. One `Reading` may serve for training and then for images with no labels.
    """
    for option in options:
        value = getattr(rules.given, option)
        is_idle = option in LABEL_OPTIONS and not has_labels
        changes_nothing = value in (None, getattr(rules.stored, option, None), *_PLAIN_VALUES.get(option, ()))
        if not (option in rules.matched or is_idle or changes_nothing):
            flag = "--" + option.replace("_", "-")
            raise UsageError(f"{flag} matches nothing: {_CAUSES[option]}. Correct it, or leave it out.")

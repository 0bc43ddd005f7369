"""A run's reasons in plain words: its notes, its warnings, and what it says of the sites."""

from typing import Any

from acclimate._analysis import review
from acclimate._data.labels.labelled import known_classes
from acclimate._result import BOXES, Result

_NOTES = {
    "too-few": "Nothing was adapted, because it takes at least {fewest} images to judge a change.",
    "camera-fault": "Nothing was learned from these images, and the model does not remember them.",
    "sampled": "To save time, it learned from a random {searched:,} of the {images:,} images.",
    "repeats": "Near-identical images were counted once, which left out {repeats:,} of them.",
    "few-groups": (
        "These images are from too few clips or frames to keep one aside. The check has separate stretches of time, or "
        "single boxes, so its figures may be too high for other clips and frames."
    ),
    "not-pictures": "These inputs are not pictures, so no pretrained network (--teacher, --namer) was used.",
    "teacher-unsuited": (
        "The pretrained network {teacher} (--teacher) groups these images worse than your model does, so it was set "
        "aside."
    ),
    "no-profile": (
        "The model has no profile, which is a summary of its training images. If you have those images, add one with "
        "`acclimate profile`: adapting is then more reliable, and the accuracy can be estimated."
    ),
    "profile-without-patches": (
        "The search went by whole images, since the model's profile has no statistics of patches. A new one, from "
        "`acclimate profile --force`, lets teacher-model find smaller defects."
    ),
    "sites-without-patches": (
        "The search went by whole images, since the model remembers too few patches from {sites}. Once it has been "
        "adapted there with --find, teacher-model can find smaller defects."
    ),
    "namer-off": "The images were not compared with the class names, because of {flag}.",
    "names-are-codes": (
        "The images were not compared with the class names, since the class names are codes. You can say what each "
        "means with --describe."
    ),
    "trunk-kept": (
        "Only the head was trained, so that the model keeps its other sites. With --no-keep-source, more layers may be "
        "trained for this site alone."
    ),
    "source-not-kept": (
        "To keep the model accurate where it was trained, give those images as --source, or add a profile of them with "
        "`acclimate profile`."
    ),
    "restated": "Your model was also tried with new BatchNorm statistics from these images, which helped.",
    "statistics-no-gain": "New BatchNorm statistics from these images did not improve your model's predictions.",
    "deep-no-gain": "Training more than the last layer did no better on images that were kept out of training.",
    "small-budget": (
        "These images are very unlike the training images. A larger --budget would allow training more layers, which "
        "may help."
    ),
    "over-budget": "Your --epochs or --tune needs about {minutes:.3g} minutes, which is over the budget of {budget:g}.",
    "student": "Your model itself cannot be trained, so a new model on {backbone} was trained in its place.",
    "imitation": "A table cannot be trained, so a new model on {backbone} first learned its predictions.",
    "others-assume-shares": (
        "The choice among the other classes rests on a guess at how common each is. Label a few images to settle that."
    ),
    "seem-unknown": "Adapt with --unknown if the model should answer “(unknown)” for images of no known class.",
    BOXES: "Label a box “(unknown)”, or “False detection” on the page, and the next model drops such boxes.",
    "shares-assumed": "If you know the class shares, give them with `--prior FILE`, or with `--prior source` if they "
    "are as in training.",
}
# These send the owner to `adapt` or `profile`, with options that a deployment's `update` lacks.
_FOR_A_BARE_RUN = {
    "no-profile",
    "profile-without-patches",
    "names-are-codes",
    "trunk-kept",
    "source-not-kept",
    "small-budget",
    "seem-unknown",
    "shares-assumed",
}
_SITES = {
    "site-first": "The model now knows these images as the site “{site}”. You can choose the name with --site.",
    "site-new": (
        "These images resemble no known site, so they make a new one, “{site}”. You can choose the name with --site."
    ),
    "site-resembled": "These images resemble the site “{site}”, and count towards it.",
    "site-named": "These images count towards the site “{site}”.",
    "site-named-new": "“{site}” is a new site.",
    "site-like": "“{site}” is a new site, although its images resemble those of “{like}”.",
    "site-renamed": "These images resemble the site “{like}”, which is now called “{site}”.",
    "not-served": "The model was not adapted to them, so `drift` does not count this as a site that it serves.",
    "recalled": "The run also used {images:,} earlier images from there, {labels:,} of them labelled.",
    "labels-elsewhere": "The model keeps {labels:,} labels from {sites}, but they say nothing of how it does here.",
    "may-be-that-site": "If these images are from there, adapt again with --site and that name.",
}
_WARNINGS = {
    "faulty-frames": "This may be a camera fault: {faulty}. Check the camera.",
    "site-lost": "The adapted model does worse than yours at “{site}”.",
    "site-changed": (
        "These images look unlike the earlier ones of “{site}”. The model keeps those and their labels, and learns "
        "both looks. Check the camera, and the name."
    ),
    "other-teacher": (
        "The model's profile (the summary of its training images) was not used, since it needs the teacher {teacher}. "
        "Give that as --teacher."
    ),
    "changed-teacher": (
        "The model's profile (the summary of its training images) was not used, since the teacher {teacher} has "
        "changed. Restore it, or make the profile again with `acclimate profile`."
    ),
    "namer-unavailable": "The images were not compared with the class names. {problem}.",
    "diverged": "A training run ({run}) diverged, and was left out.",
    "threshold-not-elsewhere": (
        "The threshold does not hold at {sites}. Adapt without --no-keep-source to set one for every site."
    ),
    "threshold-too-few": "The threshold does not hold at {sites}, of whose images the model remembers too few.",
    "recall-lost": (
        "The adapted model finds about {after:.0%} of the “{class}” images, where yours finds about {before:.0%}. If "
        "that class matters most, label more of its images before you change models."
    ),
    "more-recall-lost": "It also finds over 10 points fewer of these classes: {classes}.",
    "recall-unknown": (
        "These classes are too rare here to tell how many of them the adapted model finds, and it may find fewer than "
        "yours: {classes}."
    ),
    "threshold-on-training-images": (
        "The model was trained on some of these images, so later ones may raise more false alarms than you allowed. "
        "Set the threshold on images that it has never seen."
    ),
    "threshold-few-groups": (
        "Images of one clip or frame score alike, so these are worth about {worth:,} separate ones, and the threshold "
        "needs {needed:,}. Others may raise more false alarms than you allowed. Adapt to more clips or frames."
    ),
    "labels-outside": (
        "{labels:,} labelled images are not among those that you adapt to, and were taken to be from the same site. If "
        "they are from elsewhere, the threshold and these figures are wrong: give such images as --source instead."
    ),
    "old-threshold": (
        "The model was made to find {classes}, and its other predictions are still biased by that. To start afresh, "
        "adapt the model that you had before."
    ),
    "many-finds": (
        "About {share:.0%} of these images score like the class that you look for, beyond what is usual at this site. "
        "Unless you label them, they raise the threshold, and this model catches fewer than the one that you gave."
    ),
    "many-labels": (
        "The model learned from all {labels:,} labels, but only {most:,} of them were used to correct other images."
    ),
    "labels-without-features": (
        "{labels:,} of this site's labels were not used, since their pictures are gone and what the model remembers of "
        "them came from another network. They count again if the pictures come back."
    ),
    "features-forgotten": (
        "“{site}” has {labels:,} labels, and the model has room to remember the images of {kept:,}. The rest count "
        "only while their pictures are among those that you adapt to."
    ),
    "labels-forgotten": (
        "“{site}” has {labels:,} labels, and the model keeps only {kept:,}. The rest are still in your own tables, or "
        "in the model that you gave."
    ),
    "site-forgotten": (
        "A model remembers {most} sites, so this one has forgotten “{site}” and its {labels:,} labels. The model that "
        "you gave still has them."
    ),
}
_OF_THE_ADAPTED = {
    "site-lost",
    "recall-lost",
    "more-recall-lost",
    "recall-unknown",
    "threshold-not-elsewhere",
    "threshold-too-few",
    "threshold-on-training-images",
    "threshold-few-groups",
    "many-finds",
}
_OLD_SITE = {
    "source-accuracy": "Its accuracy on the source images went from {before:.1%} to {after:.1%}.",
    "source-estimate": "Where it was trained, its accuracy is estimated to go from {before:.0%} to {after:.0%}.",
    "source-unknown": (
        "The adapted model may do worse where yours was trained. To measure that, adapt with the training images as "
        "--source."
    ),
}


def site(result: Result) -> str:
    """Which site the images were counted towards, and why."""
    return " ".join(_SITES[reason.code].format(**reason.values) for reason in result.reasons if reason.code in _SITES)


def site_rows(result: Result) -> list[dict[str, Any]]:
    """For the source and each earlier site: the accuracy to expect before and after, or None if nothing can tell."""
    return [reason.values for reason in result.reasons if reason.code == "site-change"]


def other_sites(result: Result) -> str:
    """What to expect of the adapted model at each earlier site."""
    sentences = []
    for row in site_rows(result)[1:]:
        if row["before"] is not None and row["after"] is not None:
            sentences.append("At “{site}”, expect the accuracy to go from {before:.0%} to {after:.0%}.".format(**row))
        elif row["kept"]:
            sentences.append(f"The model was taught “{row['site']}” too. Its accuracy there is not known.")
        else:
            sentences.append(f"How the model now does at “{row['site']}” is not known. Evaluate it on that site.")
    return " ".join(sentences)


def old_site(result: Result) -> str:
    """What to expect of the adapted model where the given one was trained."""
    found = next((reason for reason in result.reasons if reason.code in _OLD_SITE), None)
    if found is None:
        return ""
    text = _OLD_SITE[found.code].format(**found.values)
    if result.best_guess is not None:
        return text.replace("Its", "The best guess's").replace("its", "the best guess's")
    return text


def notes(result: Result, can_adapt: bool) -> list[str]:
    """The reasons that are neither warnings nor about a site."""
    codes = set(_NOTES)
    if not can_adapt:
        codes -= _FOR_A_BARE_RUN
    if result.has_boxes:
        # Boxes need no --unknown.
        codes.discard("seem-unknown")
    return [_NOTES[reason.code].format(**reason.values) for reason in result.reasons if reason.code in codes]


def warnings(result: Result, is_adapted_on_offer: bool) -> list[str]:
    """The warnings among the reasons. What only the adapted model would cost is left out once it is set aside."""
    codes = set(_WARNINGS)
    if result.has_two_models and not is_adapted_on_offer:
        codes -= _OF_THE_ADAPTED
    of_reading = [reason.values["warning"] for reason in result.reasons if reason.code == "reading"]
    losses = [_WARNINGS[reason.code].format(**reason.values) for reason in result.reasons if reason.code in codes]
    return [*of_reading, *losses]


def share_warnings(result: Result) -> list[str]:
    """The warnings about how the predictions fall into classes, such as one class taking nearly all."""
    classes = known_classes(result.classes)
    before = result.before[:, : len(classes)]
    after = result.after[:, : len(classes)]
    misfits = 0
    # `auto` has its own, better count of the images that are of no class.
    if classes == result.classes and result.unknown is None:
        sampled = len(result.neighbours)
        misfits = round(len(review.misfits(before[:sampled], result.neighbours)) * len(after) / sampled)
    shares = result.shares[: len(classes)]
    earlier = sum(reason.values["images"] for reason in result.reasons if reason.code == "recalled")
    return list(
        review.warnings_about(before.argmax(1), after.argmax(1), shares, misfits, classes, result.was_judged, earlier)
    )

"""`adapt`: a better model for unlabelled images, and the evidence. `run_adaptation` has the steps of every run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from acclimate._adapt.adaptation import Adaptation
from acclimate._adapt.auto.strategy import run_auto, run_on_broken_camera
from acclimate._adapt.context import Context
from acclimate._adapt.find.strategy import run_search
from acclimate._adapt.method import run_method
from acclimate._adapt.models import models_of
from acclimate._adapt.plans import checked_plan
from acclimate._adapt.prepare import Inputs, prepare
from acclimate._adapt.reporting import details_of, result_of
from acclimate._api.review_outputs import automatic_rows
from acclimate._api.run import Run
from acclimate._data.labels.target_labels import as_several
from acclimate._data.names import checked_site_name
from acclimate._data.pixels.versions import restarting_without_lost_images
from acclimate._data.reading import Reading, as_reading
from acclimate._data.tables.records import as_mapping
from acclimate._defaults import DEFAULT_BUDGET, DEFAULT_NAMER, DEFAULT_TEACHER
from acclimate._files import StrPath
from acclimate._fitting.plan import Plan
from acclimate._loading.class_names import as_names
from acclimate._loading.model import Model
from acclimate._models.alarm import checked_rate
from acclimate._output.folder import Output
from acclimate._output.guard import files_of
from acclimate._output.layout import BEST_GUESS, GIVEN, MODEL, RUN_FILES, TEACHER_MODEL, UNADAPTED
from acclimate._progress import Stage, is_first_process, reach
from acclimate._report.appendix import MappingModel
from acclimate._report.view import View
from acclimate._runs.folder import RunFolder
from acclimate._runs.record import RunRecord, listed
from acclimate._runs.spec import RunKind, RunSpec, name_of

STRATEGIES: dict[RunKind, Callable[[Context], Adaptation]] = {
    RunKind.AUTO: run_auto,
    RunKind.FIND: run_search,
    RunKind.METHOD: run_method,
}


@restarting_without_lost_images
def adapt(
    model: Model | StrPath,
    images: Any,
    output: StrPath | None = None,
    *,
    method: str = "auto",
    plugins: Sequence[str] = (),
    settings: Mapping[str, Any] | None = None,
    source: Any = None,
    labelled: Any = None,
    teacher: StrPath | None = DEFAULT_TEACHER,
    namer: StrPath | None = DEFAULT_NAMER,
    describe: StrPath | Mapping[str, str] | None = None,
    unknown: bool = False,
    keep_source: bool | None = None,
    budget: float = DEFAULT_BUDGET,
    prior: StrPath | Mapping[str, float] | None = None,
    tune: str | None = None,
    recipe: str | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    seed: int = 0,
    device: str = "auto",
    skip_bad: bool = False,
    force: bool = False,
    backbone: StrPath | None = None,
    classes: StrPath | Sequence[str] | None = None,
    reading: Reading | None = None,
    site: str | None = None,
    find: str | Sequence[str] | None = None,
    false_alarms: float | str | None = None,
) -> Run:
    """Adapt a model to unlabelled images. The model that is passed in does not change.

    Args:
        model: A Model, a Run, anything that `load` opens, a table of a model's predictions for these images, or a
            detector's boxes in them.
        images: A folder, a list file, an .npz, boxes, an array or a Dataset. Labels in it are never read.
        output: A folder for the model, its predictions and the report. With one, an interrupted run resumes.
        method: "auto" checks its own result, and may return the model unchanged. `acclimate.methods()` lists the rest.
        plugins: Plug-ins to add to a named method, such as ["elr"].
        settings: Options by their full names, such as {"elr.beta": 0.7}.
        source: The labelled images that the model was trained on. auto takes their statistics as further evidence. A
            source-free method only reports its accuracy on them.
        labelled: A few labelled images of the new site, or a list of such sets. auto also uses the labels that the
            model remembers of this site and, where new ones are given, those of the run in `output`.
        teacher: For auto, a frozen pretrained network whose features tell which images look alike, by hub name or
            folder. With None or "none", the model's own features are used and nothing is downloaded.
        namer: For auto, a SigLIP or CLIP model that classifies images from the class names alone (zero-shot). It is
            skipped if it cannot be loaded.
        describe: For the namer, a description of each class: a mapping, or a `label,description` table.
        unknown: For auto, leave images of no known class out of training, and give the model a last class for them,
            "(unknown)". A model that has this class keeps it.
        keep_source: By default, auto makes one model that also stays accurate on its training images and at every
            earlier site. With False it fits the new site alone, and may tune the backbone to do so. True is the
            default, but also refuses any option that would give a site up.
        budget: For auto, the minutes that it may spend on training layers of the backbone.
        prior: How common each class is among the images: "source" (as in training), "uniform", "estimate", a mapping,
            or a `label,share` table. The default is "estimate" for auto, and "uniform" for the other methods.
        tune: Which layers train: "head" (those on top of the backbone), "norm" (and its normalisation layers), "last"
            (and its last stage) or "all". The default is "head". auto goes deeper where that helps and loses no site.
        recipe: "paper" or "paper:DATASET", for the training schedule of a named method's paper.
        skip_bad: Leave out and record the images that cannot be read, instead of raising an error.
        force: Overwrite a finished run in `output`.
        backbone: Train a new model on this backbone from `model`'s predictions, and adapt that one. An ONNX model or a
            table is always treated so, by default with DINOv2-small.
        classes: For a table of predictions or a detector, all the model's classes, as a list or a file.
        reading: How to read image files and tables, where they do not say so themselves.
        site: The name of the camera or place that the images come from. Without it, they count towards the known site
            that they resemble, or else make a new one.
        find: For auto, a rare class to catch, or several that count as one. The model gets a score and a threshold for
            it. The default is the classes that the model was made to find, if any.
        false_alarms: With `find`, the share of the other images that may raise an alarm, such as 0.01 or "1%". The
            default is the model's own, or 5%.

    Raises:
        UsageError: An argument or an input cannot be used. The message says why, and what to do.
        DivergedError: A loss stopped being finite during training.
    """
    spec = RunSpec(
        method=method,
        plugins=[plugins] if isinstance(plugins, str) else plugins,
        settings=settings or {},
        site=checked_site_name(site),
        source=name_of(source),
        teacher=name_of(teacher),
        namer=name_of(namer),
        describe=as_mapping(describe),
        unknown=unknown,
        keep_source=keep_source,
        budget=budget,
        prior=as_mapping(prior),
        tune=tune,
        recipe=recipe,
        epochs=epochs,
        batch_size=batch_size,
        seed=seed,
        backbone=name_of(backbone),
        reading=as_reading(reading),
        skip_bad=skip_bad,
        find=as_names(find),
        false_alarms=None if false_alarms is None else checked_rate(false_alarms),
    )
    inputs = Inputs(model, images, as_several(labelled), source, classes, teacher, namer)
    plan = checked_plan(spec, has_source=source is not None, has_labelled=bool(inputs.labelled))
    folder = None if output is None else output_folder(output, plan, force, inputs.places(spec))
    return run_adaptation(spec, plan, inputs, folder, device)


def run_adaptation(spec: RunSpec, plan: Plan | None, inputs: Inputs, output: Output | None, device: str) -> Run:
    """Make a run, for `adapt` or for an update on the labelling page."""
    path = output.path if output else None
    # This locks the output folder. All that the block stages there is published in one step when it ends.
    with prepare(spec, plan, inputs, output, device) as context:
        reach(Stage.LEARNING)
        strategy = run_on_broken_camera if context.is_camera_broken else STRATEGIES[context.spec.kind]
        adaptation = strategy(context)

        reach(Stage.SAVING)
        models, notes_on_sites = models_of(context, adaptation, inputs.stays_in_service)
        result = result_of(context, adaptation, notes_on_sites)
        details = details_of(context, adaptation, result, models)
        details["timings"] = context.provenance.timings()
        record = RunRecord.of(result, details)

        # The folder may hold answers about these images that settle the run already.
        answers = RunFolder.answers_for(record, path)
        record, models = record.as_answers_say(models, answers)
        details["model_id"] = models[MODEL].id

        target = context.data.target
        rows = inputs.listed or listed(target)
        automatic = automatic_rows(context.workbench, (inputs.original or context.given)._classifier, target)
        predictions = record.predictions(rows, models[MODEL]._classifier.description, automatic, target.skipped)
        if path:
            given = context.provenance.images
            record = record.with_request(context.provenance.spec, target, given, rows, automatic, path, inputs.choices)
        view = record.view(path, answers)
        details |= record.details_in(view)
        if output and is_first_process():
            RunFolder.write_models(output, _to_save(models, inputs), context.provenance.model_folder)
            data = replace(adaptation.data, source=context.data.source)
            mapping_model = _mapping_model(context, view, models)
            RunFolder.write(output, record, view, predictions, data, context.provenance.started, mapping_model)
        reach(Stage.PUBLISHING)

    model = models[MODEL]._at(path)
    others = {name: other._at(path and path / name) for name, other in models.items()}
    files_read = [file for place in (model, *inputs.places(spec)) for file in files_of(place)]
    files_read += target.scale.rules.box_inputs
    return Run(
        model=model,
        predictions=replace(predictions, _inputs=files_read),
        verdict=view.verdict,
        warnings=view.warnings,
        details=details,
        path=path,
        _result=record.result,
        best_guess=others.get(BEST_GUESS),
        teacher_model=others.get(TEACHER_MODEL),
    )


def output_folder(path: StrPath, plan: Plan | None, force: bool, inputs: Sequence[Any]) -> Output:
    """The output folder of a run. A named method may add tables of its own to a run's files."""
    tables = [f"{choice.kind.table}.csv" for choice in plan.choices if choice.kind.table] if plan else []
    return Output(path, (*tables, *RUN_FILES), force, inputs)


def _mapping_model(context: Context, view: View, models: Mapping[str, Model]) -> MappingModel | None:
    """The model whose heat maps the report shows. Only a search has any, so no other run loads the teacher for it."""
    if not (view.result.find and context.data.target.are_pictures):
        return None
    device = context.workbench.runtime.device
    if view.recommended == TEACHER_MODEL:
        return MappingModel(TEACHER_MODEL, models[TEACHER_MODEL]._classifier, device, view.result.find.teacher_scores)
    return MappingModel("the adapted model", models.get(BEST_GUESS, models[MODEL])._classifier, device)


def _to_save(models: Mapping[str, Model], inputs: Inputs) -> dict[str, Model]:
    """The run's models. Where the page has given the user's model new classes, the run keeps it as it was."""
    as_given = {name: inputs.original for name in (UNADAPTED, GIVEN) if inputs.original and name in models}
    return {**models, **as_given}

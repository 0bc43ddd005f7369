"""Choosing the way from the data to a `Result`: `auto`, or one named method."""

from dataclasses import dataclass, replace

from acclimate._auto.named_method import run_method
from acclimate._auto.plan import plan_auto
from acclimate._auto.prior import with_estimated_prior, with_prior
from acclimate._engine.component import Capability, Component
from acclimate._errors import UsageError
from acclimate._fitting.plan import Plan, plan_adaptation
from acclimate._fitting.recipes import Settings
from acclimate._fitting.registry import AUTO
from acclimate._models.classifier import Classifier
from acclimate._models.sites import Memory
from acclimate._progress import say
from acclimate._workflows.auto_strategy import Auto
from acclimate._workflows.problem import Problem, RunContext, Solution, Strategy
from acclimate._workflows.spec import RunSpec
from acclimate._workflows.starting import Start


def strategy_for(spec: RunSpec, has_source: bool, has_labelled: bool) -> Strategy:
    if spec.method == AUTO:
        auto = plan_auto(spec.plugins, spec.request, spec.teacher, spec.budget, spec.unknown, spec.keep_source)
        return Auto(auto, spec.find, spec.false_alarms)
    plan = plan_adaptation(spec.method, spec.plugins, spec.request, has_source, has_labelled)
    flags = {"unknown": spec.unknown, "keep-source": spec.keep_source, "find": spec.find or spec.false_alarms}
    if flag := next((name for name, is_given in flags.items() if is_given), None):
        raise UsageError(f"--{flag} needs --method auto, and not {plan.name}. Leave out either --{flag} or --method.")
    has_prior = spec.prior not in (None, NamedMethod.assumed_prior)
    return NamedMethod(with_prior(plan, spec.request) if has_prior else plan, spec.prior == "estimate")


@dataclass(frozen=True)
class NamedMethod:
    plan: Plan
    estimates_prior: bool

    uses_memory = False
    assumed_prior = "uniform"
    teacher = None

    @property
    def components(self) -> list[type[Component]]:
        return [choice.kind for choice in self.plan.choices]

    @property
    def needs_source(self) -> bool:
        return self.plan.needs(Capability.SOURCE)

    @property
    def has_new_top(self) -> bool:
        return bool(self.plan.new_top)

    def describe(self) -> Settings:
        return self.plan.describe()

    def classes(self, student: Classifier) -> list[str]:
        return student.classes

    def checked(self, start: Start, has_source: bool) -> "NamedMethod":
        if start.alarm:
            say(
                f"{self.plan.name} does not keep the model's threshold for its rare class. Use --method auto to keep "
                "it."
            )
        return self

    def with_source(self, context: RunContext) -> Memory:
        return context.memory

    def solve(self, problem: Problem) -> Solution:
        workbench, student, data = problem.workbench, problem.student, problem.data
        data = with_estimated_prior(workbench, student, data) if self.estimates_prior else data
        models, result = run_method(workbench, student.changed(alarm=None), data, self.plan)
        return Solution(models, result, data if self.needs_source else replace(data, source=None))

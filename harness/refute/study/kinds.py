"""The experiment that runs each kind of plan."""

from refute.compute.session import Session
from refute.plan.schema import Plan
from refute.study.experiment import Experiment
from refute.study.images import ImageExperiment
from refute.study.texts import TextExperiment

EXPERIMENTS: dict[str, type[Experiment]] = {"steering": ImageExperiment, "text": TextExperiment}


def experiment_for(session: Session, plan: Plan, title: str) -> Experiment:
    return EXPERIMENTS[plan.kind](session, plan, title)

"""What differs between the kinds of run once one has been made: its questions and its check."""

from acclimate._result import Result
from acclimate._runs.check import CheckSample, RandomSample
from acclimate._runs.find_check import StratifiedSample
from acclimate._runs.find_questions import SearchQuestions
from acclimate._runs.questions import Questions


def questions_of(result: Result) -> "Questions | SearchQuestions":
    return SearchQuestions(result) if result.find else Questions(result)


def sample_of(result: Result) -> CheckSample:
    return StratifiedSample(result) if result.find else RandomSample(result)

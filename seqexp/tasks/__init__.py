"""What a model predicts. A task owns all that is particular to it, and the rest of the program calls `Task`.

Task ─┬─ language/       NextToken, Tagging, and LabelledText around a task on labels
      └─ ColumnTask ─┬─ classification.py   Classification, MultiLabel
                     └─ NumberTask ─┬─ regression.py   Regression
                                    └─ HorizonTask ─┬─ next_step.py   NextStep
                                                    └─ forecast/      Forecast
"""

from seqexp.tasks.classification import Classification, MultiLabel
from seqexp.tasks.next_step import NextStep
from seqexp.tasks.regression import Regression
from seqexp.tasks.task import Baseline, Evaluator, Task

__all__ = ["Baseline", "Classification", "Evaluator", "MultiLabel", "NextStep", "Regression", "Task"]

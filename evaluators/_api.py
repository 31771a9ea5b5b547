"""The public names."""

from evaluators import papers as papers
from evaluators.data.sample import CostSample as CostSample
from evaluators.data.signals import Cost as Cost
from evaluators.data.signals import Event as Event
from evaluators.data.signals import Return as Return
from evaluators.data.tails import NoisyCosts as NoisyCosts
from evaluators.data.tails import SubExponential as SubExponential
from evaluators.data.tails import SubGaussian as SubGaussian
from evaluators.evaluator import RiskEvaluator as RiskEvaluator
from evaluators.inference.certificates import Certificate as Certificate
from evaluators.inference.certificates import Verdict as Verdict
from evaluators.inference.certificates import WidthParts as WidthParts
from evaluators.inference.differences import Difference as Difference
from evaluators.inference.posterior import PosteriorCertificate as PosteriorCertificate
from evaluators.inference.posterior import pac_bayes_cvar as pac_bayes_cvar
from evaluators.logs import read_log as read_log
from evaluators.measures import *  # noqa: F403
from evaluators.policies.batched import batched as batched
from evaluators.results.runs import AcrossRuns as AcrossRuns
from evaluators.results.runs import Contest as Contest
from evaluators.results.sweep import WorstScenario as WorstScenario
from evaluators.seeding.seeds import episode_seeds as episode_seeds
from evaluators.studies.compare import Comparison as Comparison
from evaluators.studies.exact import ExactLaw as ExactLaw
from evaluators.studies.given import certify as certify
from evaluators.studies.plan import Plan as Plan
from evaluators.studies.plan import plan as plan
from evaluators.studies.report import Audit as Audit
from evaluators.studies.report import Report as Report
from evaluators.studies.runs import Runs as Runs
from evaluators.studies.runs import RunsComparison as RunsComparison
from evaluators.studies.selection import Selection as Selection
from evaluators.studies.sweep import Sweep as Sweep
from evaluators.studies.trace import Trace as Trace

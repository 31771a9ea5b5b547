"""The public names."""

from evaluators import papers as papers
from evaluators.certificates import Certificate as Certificate
from evaluators.certificates import Verdict as Verdict
from evaluators.evaluator import RiskEvaluator as RiskEvaluator
from evaluators.logs import read_log as read_log
from evaluators.measures import *  # noqa: F403
from evaluators.pac_bayes import pac_bayes_cvar as pac_bayes_cvar
from evaluators.planning import plan as plan
from evaluators.report import Report as Report
from evaluators.report import certify as certify
from evaluators.sample import CostSample as CostSample
from evaluators.tails import NoisyCosts as NoisyCosts
from evaluators.tails import SubExponential as SubExponential
from evaluators.tails import SubGaussian as SubGaussian

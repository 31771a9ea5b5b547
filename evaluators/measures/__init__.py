"""Risk measures: pure functions of a weighted law, each with the bounds that certify it."""

from evaluators.measures.base import Measure as Measure
from evaluators.measures.custom import *  # noqa: F403
from evaluators.measures.divergence import *  # noqa: F403
from evaluators.measures.entropic import *  # noqa: F403
from evaluators.measures.moments import *  # noqa: F403
from evaluators.measures.quantiles import *  # noqa: F403
from evaluators.measures.spectral import *  # noqa: F403
from evaluators.measures.utilities import *  # noqa: F403

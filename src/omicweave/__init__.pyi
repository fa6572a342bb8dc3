# The public API. Type checkers read this stub, and lazy_loader derives `__all__` from it.
from .api import ComparisonResults as ComparisonResults
from .api import compare as compare
from .association.estimators import SMCCA as SMCCA
from .association.estimators import AdaSMCCA as AdaSMCCA
from .association.estimators import MACBxDP as MACBxDP
from .association.estimators import RelPMDCCA as RelPMDCCA
from .core.cohort import Cohort as Cohort
from .core.errors import UserError as UserError
from .core.prior_graph import PriorGraph as PriorGraph
from .core.storable import Skipped as Skipped
from .evaluation.results import EvaluationResult as EvaluationResult
from .models.base import Predictor as Predictor
from .models.linear.estimators import BestLayer as BestLayer
from .models.linear.estimators import CovariatesOnly as CovariatesOnly
from .models.linear.estimators import ElasticNet as ElasticNet
from .models.linear.estimators import GraphNet as GraphNet
from .models.linear.estimators import Lasso as Lasso
from .models.linear.estimators import Modularity as Modularity
from .models.linear.estimators import Ridge as Ridge
from .models.neural.baselines import MLP as MLP
from .models.neural.baselines import MoFNet as MoFNet
from .models.neural.mogonet import Mogonet as Mogonet
from .models.neural.transfuse import TransFuse as TransFuse
from .models.neural.transfuse import TransFuseScratch as TransFuseScratch
from .models.sklearn_adapter import ScikitLearn as ScikitLearn
from .models.trees.estimators import Boosting as Boosting
from .models.trees.estimators import RandomForest as RandomForest
from .models.weave.estimator import Weave as Weave
from .predict import PredictionResults as PredictionResults
from .predict import load_model as load_model
from .predict import predict_subjects as predict_subjects
from .predict import save as save
from .preprocessing.ingestion.cohort import cohort_from_frames as cohort_from_frames
from .preprocessing.priors.graph_builder import build_prior as build_prior
from .session import open_catalog as open_catalog

__version__: str

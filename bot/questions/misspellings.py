"""What was probably meant, where a job fails for naming something that the cluster doesn't have."""

from bot.errors import did_you_mean
from bot.model import Requirement
from bot.model.hardware import is_model
from bot.model.reasons import NoSuchGpus, SelectorMismatch
from bot.model.refusals import NoSuchObject
from bot.questions.cluster import ClusterView
from bot.questions.parsing.typed_names import model_names, names_here
from bot.questions.search import Search


def what_was_meant(found: Search) -> str:
    """A sentence to append to the main cause, or nothing."""
    cluster, shape = found.best.cluster, found.job.shape
    match found.causes[0].reason:
        case NoSuchObject(kind="Partition", near=()):
            return names_here(cluster.names.partitions)
        case NoSuchGpus(unlabelled_nodes=False) if shape.model:
            clusters = [judged.cluster for judged in found.clusters]
            if not shape.is_typed:  # a GRES type must be spelt in full
                return "" if shape.model in cluster.names.models else names_here(cluster.names.models)
            if any(is_model(model, shape.model) for it in clusters for model in it.names.models):
                return ""  # the model is here, but not in that size or form
            return names_here(model_names(clusters))
        case NoSuchGpus(resource=str(resource)):
            resources = {pool.resource for node in cluster.snapshot.nodes for pool in node.pools}
            return "" if resource in resources else did_you_mean(resource, resources)
        case SelectorMismatch(requirement=Requirement(operator="In") as requirement):
            return _near_label(cluster, requirement)
    return ""


def _near_label(cluster: ClusterView, requirement: Requirement) -> str:
    key = requirement.key
    values = {node.labels[key] for node in cluster.snapshot.nodes if key in node.labels}
    if not requirement.values or values.intersection(requirement.values):
        return ""
    return did_you_mean(requirement.values[0], values)
